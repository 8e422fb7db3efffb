"""The built-in GPU test on this machine's real GPUs, beside their ratings, gpu-burn and PyTorch.

    python benchmarks/gpu.py [--seconds 30] [--gpu-burn PATH] [--python PATH]

The GPUs must be idle. gpu-burn and PyTorch are used where they are found, and on the first GPU only. It exits with 1
if a GPU is not sound, the short form takes 10 s, the burn draws under 97% of the power limit, or memory runs under 90%
of its rating.
"""

import argparse
import json
import os
import re
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

from nodeproof.hardware.base import Host
from nodeproof.hardware.nvidia.load import GPU_LOAD
from nodeproof.model.command import Result
from nodeproof.model.errors import Untested
from nodeproof.model.identity import Identity
from nodeproof.model.target import Target
from nodeproof.thresholds.schema import Thresholds
from nodeproof.thresholds.sections.load import Load

SHORT_SECONDS = 10
LEAST_SHARE = {"gpu.power": 0.97, "gpu.memory_read": 0.9, "gpu.memory_write": 0.9}

PYTORCH = """
import json, sys, time, torch

def rate(work, amount, seconds):
    work()
    torch.cuda.synchronize()
    began, count = time.monotonic(), 0
    while time.monotonic() - began < seconds:
        for _ in range(10):
            work()
        torch.cuda.synchronize()
        count += 10
    return amount * count / (time.monotonic() - began)

a, b = (torch.randn(8192, 8192, device="cuda", dtype=torch.bfloat16) for _ in range(2))
x, y = (torch.empty(1 << 30, device="cuda", dtype=torch.uint8) for _ in range(2))
host = torch.empty(1 << 30, dtype=torch.uint8).pin_memory()
copy = rate(lambda: y.copy_(x), 2 * 2**30 / 1e9, 2)
print(json.dumps({
    "gpu.tflops": rate(lambda: a @ b, 2 * 8192**3 / 1e12, float(sys.argv[1])),
    "gpu.memory_read": copy,
    "gpu.memory_write": copy,
    "gpu.pcie_to_gpu": rate(lambda: x.copy_(host, non_blocking=True), 2**30 / 1e9, 1),
    "gpu.pcie_to_host": rate(lambda: host.copy_(x, non_blocking=True), 2**30 / 1e9, 1),
}))
"""


def ours(seconds):
    """The test's facts, and how long it took."""
    thresholds = Thresholds(load=Load(seconds=seconds, timeout=60))
    command = GPU_LOAD.command(Host(target=Target("local", "local"), identity=Identity(), thresholds=thresholds))
    with tempfile.TemporaryDirectory() as scratch:
        began, environment = time.monotonic(), os.environ | {"NODEPROOF_SCRATCH": scratch}
        done = subprocess.run(
            ["sh", "-c", command.script], input=command.stdin, env=environment, capture_output=True, text=True
        )
        took = time.monotonic() - began
    return GPU_LOAD.parse(Result(exit_code=done.returncode, stdout=done.stdout, stderr=done.stderr)), took


def pytorch(python, uuid, seconds):
    environment = os.environ | {"CUDA_VISIBLE_DEVICES": uuid}
    done = subprocess.run([python, "-c", PYTORCH, str(seconds)], env=environment, capture_output=True, text=True)
    return {} if done.returncode else json.loads(done.stdout.splitlines()[-1])


def gpu_burn(program, uuid, seconds):
    """With tensor cores. It looks for its kernel in the current folder."""
    if not program:
        return {}
    path, environment = Path(program).resolve(), os.environ | {"CUDA_VISIBLE_DEVICES": uuid}
    power = ["nvidia-smi", "-i", uuid, "--query-gpu=power.draw", "--format=csv,noheader,nounits"]
    readings = []
    with tempfile.TemporaryFile("w+") as output:
        burn = subprocess.Popen([path, "-tc", str(seconds)], cwd=path.parent, env=environment, stdout=output)
        while burn.poll() is None:
            readings += re.findall(r"^[\d.]+", subprocess.run(power, capture_output=True, text=True).stdout)
            time.sleep(0.5)
        output.seek(0)
        rates = [int(rate) / 1000 for rate in re.findall(r"\((\d+) Gflop/s\)", output.read())]
    found = {"gpu.tflops": rates, "gpu.power": [float(watts) for watts in readings]}
    return {name: statistics.median(values[len(values) // 2 :]) for name, values in found.items() if values}


def beside(value, other):
    return f"{other:,.0f} ({value / other:.0%})" if other else "-"


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seconds", type=int, default=30, help="of each burn")
    parser.add_argument("--gpu-burn", default=shutil.which("gpu_burn") or shutil.which("gpu-burn"))
    parser.add_argument("--python", default=sys.executable, help="one that has PyTorch")
    options = parser.parse_args()
    try:
        (short, took), (load, _) = ours(0), ours(options.seconds)
    except Untested as error:
        print(f"Nothing was measured: {error}")
        return 0
    misses = [problem.message for problem in (*short.problems, *load.problems)]
    misses += [f"the short form took {took:.1f} s"] if took >= SHORT_SECONDS else []
    print(f"The short form took {took:.1f} s on {len(short.gpus)} GPUs. In brackets: ours as a share of the other.\n")
    print("| GPU | Metric | Ours | Rated | gpu-burn | PyTorch |\n|---|---|---|---|---|---|")
    for gpu in load.gpus:
        peers = [{}, {}]
        if gpu is load.gpus[0]:
            uuid, seconds = gpu.part.uuid, options.seconds
            peers = [gpu_burn(options.gpu_burn, uuid, seconds), pytorch(options.python, uuid, seconds)]
        for name, figure in gpu.figures.items():
            others = " | ".join(beside(figure.value, other) for other in (figure.rated, *(p.get(name) for p in peers)))
            print(f"| {gpu.part.component}, {gpu.part.model} | {name} | {figure.value:,.1f} {figure.unit} | {others} |")
            if figure.value < LEAST_SHARE.get(name, 0) * figure.rated:
                misses.append(f"{gpu.part.component}: {name} is under {LEAST_SHARE[name]:.0%} of its rating")
    print("".join(f"\nMISSED: {miss}" for miss in misses))
    return int(bool(misses))


if __name__ == "__main__":
    sys.exit(main())
