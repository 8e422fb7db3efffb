"""nccl-tests and nccom-test between nodes, and their launchers. A collective is as fast as its slowest member."""

import math
import re

from msgspec.structs import replace

from nodeproof.model.command import Command, Result
from nodeproof.sim.node import MISSING_PROGRAMS, SimNode, answers, fault, hung, printed
from nodeproof.sim.parts import nccl_text, nccom_table

BAD_CABLE = fault("bad-cable", "it passes alone, but is slow with any partner", "replace", level="deep")
HANG = fault("nccl-hang", "a collective with another node never ends", "reboot", level="deep")
WRONG = fault("nccl-wrong", "NCCL with another node gives wrong values", "replace", level="deep", hardware="gpu")
SOCKETS = fault(
    "nccl-socket-fallback",
    "its network plugin fails, so NCCL uses TCP",
    "inconclusive",
    level="deep",
    hardware="nvlink",
)
BAD_SWITCH = fault(
    "bad-switch", "its switch carries a pair, but slows any larger collective", "inconclusive", level="deep"
)
NO_LAUNCH = fault("no-launch", "other nodes cannot log in to it to start ranks", "inconclusive", level="deep")
MISSING = fault("nccl-tests-missing", "nccl-tests is not installed", "inconclusive", level="deep", hardware="gpu")
MISSING_PROGRAMS[MISSING] = "all_reduce_perf"

_OVER_FLOOR = 1.25
_SPREAD = 0.004


def _members(node: SimNode, command: Command) -> list[SimNode]:
    listed = re.findall(r"(?:--host |--nodelist=)(\S+)|--hosts (.+)", command.script)[0]
    names = [entry.partition(":")[0] for entry in re.split("[ ,]", "".join(listed))]
    return [node.fleet.node(_named(node, name)) for name in names]


def _address(number: int) -> str:
    return f"10.{number >> 16}.{number >> 8 & 255}.{number & 255}"


def _named(node: SimNode, name: str) -> str:
    if not name.startswith("10."):
        return name
    return node.fleet.targets[int.from_bytes(bytes(map(int, name.split(".")[1:])), "big") - 1].name


def _network(node: SimNode) -> float:
    """What a healthy node gets of its cards' rate, in GB/s."""
    built = node.built
    gigabits = (built.efa.most or 0) * (built.efa.rate or 200) + (built.ib.ports or 0) * (built.ib.rate or 0)
    return 0.9 * (gigabits or 10) / 8


def _busbw(members: list[SimNode], command: Command, healthy: float) -> float:
    def share(member: SimNode) -> float:
        slowed = BAD_CABLE in member.faults or (BAD_SWITCH in member.faults and len(members) > 2)
        return member.noisy(0.55 if slowed else 1, "network", _SPREAD)

    scaling = 0.98 ** math.log2(len(members) / 2)
    return members[0].noisy(healthy * scaling * min(map(share, members)), command.key, _SPREAD)


def _any(members: list[SimNode], planted: str) -> list[str]:
    return [member.name for member in members if planted in member.faults]


def _benchmark(command: Command) -> tuple[str, int, int]:
    program, size, gpus = re.findall(r"exec (\w+_perf) -b (\d+)M -e \d+M -g (\d+)", command.script)[0]
    return program, int(size) * 2**20, int(gpus)


@answers("placement")
def placement(node: SimNode, command: Command) -> Result:
    return printed(f"hostname={node.name}\naddresses={_address(int(node.name.rpartition('-')[2]))}\n")


@answers("a collective")
def hold(node: SimNode, command: Command) -> Result:
    return printed("")


@answers("the launcher")
def launch(node: SimNode, command: Command) -> Result:
    members = _members(node, command)
    if closed := _any(members[1:], NO_LAUNCH):
        return printed("", exit_code=255, stderr=f"ubuntu@{closed[0]}: Permission denied (publickey).\n")
    return printed("launched\n" * len(members))


@answers("nccl-tests")
def alone(node: SimNode, command: Command) -> Result:
    program, size, gpus = _benchmark(command)
    if MISSING in node.faults:
        return printed("", exit_code=127, stderr=f"{program} was not found: build nccl-tests\n")
    busbw = node.noisy((node.built.nccl.alone_busbw or 10) * _OVER_FLOOR, "nccl", _SPREAD) if gpus > 1 else 0
    head = nccl_text.head(program, size, [node.name], gpus, 1, node.built.gpu.model)
    return printed(head + nccl_text.table(program, size, gpus, busbw), seconds=20)


@answers("nccl-tests between nodes")
def between(node: SimNode, command: Command) -> Result:
    members, (program, size, _) = _members(node, command), _benchmark(command)
    names, gpus = [member.name for member in members], int(re.findall(r"(?: -N |-per-node=)(\d+)", command.script)[0])
    groups = gpus if "NCCL_TESTS_SPLIT" in command.script else 1
    text = nccl_text.head(program, size, names, gpus, groups, node.built.gpu.model)
    on_sockets = _any(members, SOCKETS) if _network(node) > 2 else names
    if "NCCL_DEBUG=INFO" in command.script:
        usual = "IB" if node.built.ib.ports else "Libfabric"
        text += "".join(nccl_text.network(name, "Socket" if name in on_sockets else usual) for name in names)
    if _any(members, HANG):
        return replace(hung(command), stdout=text)
    busbw = _busbw(members, command, (min(3, _network(node)) if on_sockets else _network(node)) / groups)
    wrong = 1024 * len(_any(members, WRONG))
    text += nccl_text.table(program, size, len(members) * gpus // groups, busbw, wrong)
    return printed(text, exit_code=int(wrong > 0), seconds=25)


@answers("nccom-test between nodes")
def nccom(node: SimNode, command: Command) -> Result:
    members = _members(node, command)
    if _any(members, HANG):
        return hung(command)
    ranks, size = map(int, re.findall(r" -r (\d+) .* -b (\d+)MB", command.script)[0])
    busbw = _busbw(members, command, 0.56 * _network(node))
    return printed(nccom_table.table(busbw, ranks, [size * 2**20]), seconds=60)
