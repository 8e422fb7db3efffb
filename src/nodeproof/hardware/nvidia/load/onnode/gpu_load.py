"""Tests GPUs, all at once, and prints a line of JSON for each event. `load/events.py` describes them."""

import argparse
import collections
import os
import random
from functools import partial
from typing import Counter, List

from nodeproof.hardware.nvidia.load.onnode.cuda import Device
from nodeproof.hardware.nvidia.load.onnode.steps import AllGpus, OneGpu
from nodeproof.hardware.nvidia.load.onnode.workers import Worker, run, show, stop

MOST_FAILED_COPIES = 3


def main() -> None:
    parser = argparse.ArgumentParser()
    parser.add_argument("--seconds", type=float, required=True, help="of burn; with 0 the other steps are short too")
    parser.add_argument("--timeout", type=float, required=True)
    parser.add_argument("--gpus", default="", help="UUIDs; by default, all")
    parser.add_argument("--shared", action="store_true", help="leave half of the memory, and the links, to others")
    options = parser.parse_args()
    # Every GPU gets the same inputs, so that a fault of the software shows alike on all.
    seed = random.randrange(2**31)
    os.environ.pop("CUDA_VISIBLE_DEVICES", None)
    if options.gpus:
        os.environ["CUDA_VISIBLE_DEVICES"] = options.gpus

    lister = Worker(partial(AllGpus, seed))
    devices = list_gpus(lister, options)
    workers = [Worker(partial(OneGpu, device, seed), gpu=device.uuid) for device in devices]
    test_each(workers, options)
    # A GPU that is known to be faulty would only cast doubt on its partners.
    sound = [worker.label["gpu"] for worker in workers if worker.alive and not worker.saw_wrong_data]
    stop(workers, options.timeout)
    if not options.shared:
        lister = test_pairs(lister, sound, seed, options)
    stop([lister], options.timeout)
    show("end")


def list_gpus(lister: Worker, options: argparse.Namespace) -> List[Device]:
    wanted = [uuid for uuid in options.gpus.split(",") if uuid]
    # Without persistence mode, the first call starts the driver on every GPU.
    run([lister], 2 * options.timeout, "ratings")
    rated = [gpu for gpu in lister.answer or () if not wanted or gpu.get("uuid") in wanted]
    show("plan", seconds=options.seconds, shared=options.shared, wanted=wanted, rated=rated)
    run([lister], 2 * options.timeout, "listing")
    devices = [Device(*fields) for fields in lister.answer] if lister.alive else []
    devices = [device for device in devices if not wanted or device.uuid in wanted]
    split = {gpu.get("uuid") for gpu in rated if gpu["mig"]}
    for device in devices:
        if " MIG " in device.name:
            split.add(device.uuid)
        show("listed", gpu=device.uuid, pci=device.pci, name=device.name, mig=device.uuid in split)
    return [device for device in devices if device.uuid not in split]


def test_each(workers: List[Worker], options: argparse.Namespace) -> None:
    timeout, full = options.timeout, bool(options.seconds) and not options.shared
    run(workers, timeout, "start")
    run(workers, timeout, "arithmetic", 1 if full else 0.1)
    if not options.shared:
        run(workers, timeout, "prepare_copies")
        for worker in workers:  # One at a time, since GPUs may share an uplink.
            run([worker], timeout, "host_copies", 10 if full else 3)
    run(workers, timeout, "memory", 16 if full else 4, 0.5 if options.shared else 1, not options.shared)
    if options.seconds:
        run(workers, timeout, "burn", options.seconds)


def test_pairs(worker: Worker, gpus: List[str], seed: int, options: argparse.Namespace) -> Worker:
    """Every GPU sends to every other, neighbours first. A CUDA error spoils its process, so a new one goes on."""
    pairs = [(gpu, gpus[(at + step) % len(gpus)]) for step in range(1, len(gpus)) for at, gpu in enumerate(gpus)]
    failures: Counter[str] = collections.Counter()
    for sender, receiver in pairs:
        if failures[sender] > 1 or failures[receiver] > 1 or sum(failures.values()) >= 2 * MOST_FAILED_COPIES:
            continue
        if not worker.alive:
            worker = Worker(partial(AllGpus, seed))
        worker.label = {"gpu": sender, "peer": receiver}
        run([worker], options.timeout, "peer_copy", sender, receiver, 5 if options.seconds else 2)
        if not worker.alive:
            failures.update((sender, receiver))
    return worker


if __name__ == "__main__":
    main()
