"""Runs nccom-test between Trainium nodes. It starts its own ranks, with mpirun over SSH."""

import shlex

from nodeproof.hardware.base import Host
from nodeproof.hardware.collectives import launcher
from nodeproof.hardware.collectives.benchmark import Benchmark
from nodeproof.hardware.collectives.launcher import Launch
from nodeproof.hardware.neuron import nccom
from nodeproof.model.command import Command, Result
from nodeproof.model.errors import Untested
from nodeproof.model.trial import Trial

# The runtime's words, in its troubleshooting guide, for a collective that waited in vain for a peer.
_HANG = ("missing collectives status", "HANG_ON_COLLECTIVES")


def _cores(host: Host) -> int:
    neuron = host.thresholds.neuron
    return (neuron.devices or len(host.identity.neurons)) * (neuron.cores or 2)


def _mark(launch: Launch) -> str:
    """Every rank needs this to find the first. The port is below those that Linux hands out by itself."""
    return f"NEURON_RT_ROOT_COMM_ID={launch.places[0].address}:{20000 + int(launch.tag[-6:], 16) % 10000}"


def _command(host: Host, launch: Launch, pair: bool) -> Command:
    settings, nodes = host.thresholds.nccom, len(launch.places)
    size = f"{settings.size}MB"
    # The operation goes first, since --check and --hosts would each take it for a value.
    words = ["nccom-test", "allr", "-r", str(nodes * _cores(host)), "-N", str(nodes), "-b", size, "-e", size, "-f", "2"]
    words += ["-n", "20", "-w", "5", "-d", "fp32", "--non-interactive", "--check", "--hosts", *launch.targets]
    found = launcher.PROGRAMS["mpirun"].locate(host) + nccom.PROGRAM.require(host)
    return Command(
        script=f"{found}{launcher.exports([_mark(launch), *settings.env])}exec {shlex.join(words)}\n",
        timeout=settings.timeout,
        by_hand=shlex.join(["env", _mark(launch), *words]),
    )


def _trial(host: Host, launch: Launch, result: Result) -> Trial:
    text = f"{result.stdout}\n{result.stderr}"
    if cause := nccom.set_up_cause(text):
        return Trial((), "set-up", detail=cause)
    if result.failure == "timeout" or any(words in text for words in _HANG):
        return Trial((), "hung", detail=result.cause or "the Neuron runtime gave up waiting")
    try:
        run = nccom.parse(result)
    except Untested as error:
        return Trial((), "set-up", detail=str(error))
    if run.wrong_data:
        return Trial((), "wrong", detail=run.wrong_data[0])
    if run.problem or run.busbw is None:
        return Trial((), "set-up", detail=run.problem)
    return Trial((), busbw=run.busbw)


def _applies(host: Host) -> bool:
    """Inferentia and the one-chip Trainium1 have no EFA, and so no collectives between nodes."""
    return {"neuron", "efa"} <= host.hardware


NCCOM = Benchmark(
    name="nccom",
    tool="nccom-test between nodes",
    applies=_applies,
    ranks=_cores,
    streams=lambda _: 1,
    mark=_mark,
    command=_command,
    read=_trial,
)
