"""Runs nccl-tests on one node's GPUs, and between nodes."""

import shlex

from nodeproof.hardware.base import Host, Program, Tool, completed, unreadable
from nodeproof.hardware.collectives import launcher
from nodeproof.hardware.collectives.benchmark import Benchmark, has_fabric
from nodeproof.hardware.collectives.launcher import Launch
from nodeproof.hardware.collectives.nccl import output
from nodeproof.hardware.collectives.nccl.facts import NcclRun
from nodeproof.model.command import Command, Need, Result
from nodeproof.model.errors import Untested
from nodeproof.model.trial import Ending, Trial
from nodeproof.model.verdict import Level

_FIX = "build nccl-tests with MPI=1, and give its folder as paths.all_reduce_perf"
_FOLDERS = ("/opt/nccl-tests/build", "/opt/nccl_tests/build", "/usr/local/cuda/efa/test-cuda-*")
_ALL_REDUCE = Program("all_reduce_perf", _FIX, (*_FOLDERS, "/usr/local/cuda-*/efa/test-cuda-*"))
_USUAL_SECONDS = 30

# A shell that is not a login shell has none of these. The Deep Learning AMI keeps each build inside its own CUDA.
_LIBRARIES = r"""
cuda=${program%/efa/test-cuda-*}
for folder in "$cuda/lib" "$cuda/lib64" /opt/amazon/efa/lib* /opt/amazon/openmpi/lib* /opt/amazon/ofi-nccl/lib* \
    /opt/amazon/ofi-nccl/lib/*-linux-gnu /opt/aws-ofi-nccl/install/lib; do
    [ ! -d "$folder" ] || LD_LIBRARY_PATH=${LD_LIBRARY_PATH:+$LD_LIBRARY_PATH:}$folder
done
export LD_LIBRARY_PATH
"""


def gpus(host: Host) -> int:
    return host.thresholds.gpu.count or host.identity.gpu_files or 1


def _program(host: Host) -> Program:
    return Program(f"{host.thresholds.nccl.collective}_perf", _FIX)


def _arguments(size: int, gpus_per_rank: int) -> list[str]:
    # With -a 3 the time is the slowest rank's, so that one weak link is not averaged away.
    return ["-b", f"{size}M", "-e", f"{size}M", "-g", str(gpus_per_rank), "-c", "1", "-w", "5", "-n", "20", "-a", "3"]


def _rank(host: Host, variables: list[str], arguments: list[str]) -> list[str]:
    """The command for one rank. It finds the program where it runs, which may be inside a container."""
    nccl, program = host.thresholds.nccl, _program(host)
    script = (
        f"{_ALL_REDUCE.locate(host)}{program.require(host)}program=$(command -v {program.name}){_LIBRARIES}"
        f"{launcher.exports([*variables, *nccl.env])}exec {shlex.join([program.name, *arguments])}\n"
    )
    return [*nccl.wrapper, "sh", "-c", script]


def _alone(host: Host) -> Command:
    nccl, program = host.thresholds.nccl, _program(host)
    arguments = _arguments(nccl.alone_size, gpus(host))
    if nccl.wrapper:
        need = Need(nccl.wrapper[0], f"command -v {shlex.quote(nccl.wrapper[0])}", "correct nccl.wrapper")
    else:
        need = Need(program.name, f"{_ALL_REDUCE.locate(host)}{program.need(host).test}", _FIX)
    return Command(
        script=f"exec {shlex.join(_rank(host, ['NCCL_DEBUG=WARN'], arguments))}\n",
        timeout=nccl.timeout,
        seconds=_USUAL_SECONDS,
        needs=(need, launcher.PROGRAMS[nccl.launcher].need(host)),
        device="NVIDIA",
        by_hand=shlex.join([program.name, *arguments]),
    )


def parse(result: Result) -> list[NcclRun]:
    runs = output.read(f"{completed(result).stdout}\n{result.stderr}")
    if not runs:
        raise unreadable("nccl-tests", result)
    if result.exit_code > 0 and not (runs[-1].errors or runs[-1].wrong_lines):
        runs[-1].errors.append(f"it exited with {result.exit_code}: {launcher.complaint(result)}")
    return runs


ALONE = Tool("nccl-tests", _alone, parse, when="load", level=Level.DEEP, recognise=output.recognise, signs=output.SIGNS)


def _mark(launch: Launch) -> str:
    return f"NODEPROOF_RANK={launch.tag}"


def _between(host: Host, launch: Launch, pair: bool) -> Command:
    nccl, count = host.thresholds.nccl, gpus(host)
    # INFO shows which network was chosen, but is too much text from thousands of ranks.
    variables = ["NCCL_DEBUG=INFO", "NCCL_DEBUG_SUBSYS=INIT,NET"] if len(launch.places) == 2 else ["NCCL_DEBUG=WARN"]
    if pair and count > 1:
        # Each GPU talks only to its like on the other node, so every byte crosses the network. Releases before
        # 2025 know only the mask.
        power_of_two = count & (count - 1) == 0
        variables.append(f"NCCL_TESTS_SPLIT_MASK={count - 1:#x}" if power_of_two else f"NCCL_TESTS_SPLIT=MOD {count}")
    arguments = _arguments(nccl.size, 1)
    rank = ["env", _mark(launch), *_rank(host, [_mark(launch), *variables], arguments)]
    plain = [launch.launcher, *launch.arguments(count), "env", *variables, _program(host).name, *arguments]
    return Command(
        script=launch.script(host, count, rank, nccl.timeout),
        timeout=nccl.timeout,
        device="NVIDIA",
        by_hand=shlex.join(plain),
    )


def _trial(host: Host, launch: Launch, result: Result) -> Trial:
    runs = output.read(f"{result.stdout}\n{result.stderr}")
    try:
        if result.failure != "timeout":
            completed(result)
        ending, detail = _ending(host, launch, result, runs)
    except Untested as error:
        ending, detail = "set-up", str(error)
    row = runs[0].largest if ending == "ran" else None
    return Trial((), ending, row.busbw if row else 0, detail)


def _ending(host: Host, launch: Launch, result: Result, runs: list[NcclRun]) -> tuple[Ending, str]:
    """Raises `Untested` for a run that was set up wrongly."""
    nodes, hung = len(launch.places), result.failure == "timeout"
    if not runs:
        raise Untested(f"no rank started: {result.cause if hung else launcher.complaint(result)}")
    run, expected = runs[0], nodes * gpus(host)
    if len(runs) > 1 or len({rank.number for rank in run.ranks}) < len(run.ranks):
        raise Untested(f"{expected} ranks ran apart, not together: build nccl-tests with MPI=1 for this launcher")
    if not run.ranks and run.errors:
        raise Untested(run.errors[0])
    if (len(run.ranks), len(run.hosts)) != (expected, nodes):
        raise Untested(f"{len(run.ranks)} ranks ran on {len(run.hosts)} hosts, not {expected} on {nodes}")
    if "Socket" in run.networks and has_fabric(host):
        raise Untested(f"NCCL fell back to TCP sockets, so check its network plugin: {run.networks['Socket']}")
    if len(set(run.direct.values())) > 1:
        without = ", ".join(name for name, direct in run.direct.items() if not direct)
        raise Untested(f"GPUDirect RDMA is off on {without} alone: check its drivers")
    if run.wrong_lines:
        return "wrong", run.wrong_lines[0]
    if run.lost:
        return "broke", run.lost[0].line
    if hung or run.timed_out:
        return "hung", result.cause or run.errors[0]
    if run.errors or result.exit_code or not (run.complete and run.largest):
        raise Untested(f"nccl-tests did not finish: {run.errors[0] if run.errors else launcher.complaint(result)}")
    split = "NCCL_TESTS_SPLIT" in result.command
    if split and run.groups != gpus(host):
        raise Untested("this nccl-tests cannot split its ranks, so it would not test the network: use one from 2023 on")
    if run.largest.size < 0.99 * host.thresholds.nccl.size * 2**20:
        raise Untested(f"only {run.largest.size >> 20} MiB fitted in the GPUs' memory: lower nccl.size")
    return "ran", ""


def _streams(host: Host) -> int:
    """Without NVLink, or for other collectives, something other than the network may be what limits the whole."""
    ring = host.thresholds.nccl.collective in ("all_reduce", "all_gather", "reduce_scatter")
    return gpus(host) if ring and "nvlink" in host.hardware else 0


NCCL = Benchmark(
    name="nccl",
    tool="nccl-tests between nodes",
    applies=lambda host: "gpu" in host.hardware,
    ranks=gpus,
    streams=_streams,
    mark=_mark,
    command=_between,
    read=_trial,
)
