"""`--nodes demo`, `--nodes sim:TYPE:COUNT` and `--sim-fault`."""

import functools
import importlib
import pkgutil
import re
from collections.abc import Sequence
from dataclasses import dataclass

from nodeproof.fleet.profiles import hardware_of
from nodeproof.inventory import names
from nodeproof.model.errors import BadInput, nearest
from nodeproof.model.identity import Identity
from nodeproof.model.target import Target
from nodeproof.sim import parts
from nodeproof.sim.node import FAULTS, Fault, SimNode
from nodeproof.thresholds.file import type_name
from nodeproof.thresholds.layers import Layers, load_shipped
from nodeproof.thresholds.schema import Thresholds

_DEMO = "sim:p5.48xlarge:16"
_DEMO_FAULTS = (
    "sim-0003=xid13",
    "sim-0005=gpu-missing",
    "sim-0008=nvlink-down",
    "sim-0011=xid79",
    "sim-0013=remap-failure",
    "sim-0014=unreachable",
)
_NODES_PER_RACK = 8


@dataclass(frozen=True)
class Fleet:
    instance_type: str
    built: Thresholds
    targets: list[Target]
    planted: dict[str, frozenset[str]]

    def node(self, name: str) -> SimNode:
        faults()
        return SimNode(name, self.instance_type, self.built, self.planted.get(name, frozenset()), self)


@functools.cache
def faults() -> dict[str, Fault]:
    """Every fault. The first call loads the parts."""
    for module in pkgutil.iter_modules(parts.__path__):
        importlib.import_module(f"{parts.__name__}.{module.name}")
    return dict(sorted(FAULTS.items()))


def is_simulated(spec: str) -> bool:
    return spec == "demo" or spec.startswith("sim:")


def parse(spec: str, wanted: Sequence[str]) -> Fleet:
    if spec == "demo":
        spec, wanted = _DEMO, [*_DEMO_FAULTS, *wanted]
    match = re.fullmatch(r"sim:([^:]+):([0-9]{1,9})", spec)
    if not match or not 0 < int(match[2]) <= names.MAX_NODES:
        raise BadInput(f"{spec[:80]!r} is not like sim:p5.48xlarge:16, with 1 to {names.MAX_NODES:,} nodes")
    layers, instance_type = Layers(load_shipped()), type_name(match[1])
    if instance_type not in layers.types:
        raise BadInput(f"no profile is called {instance_type!r}{nearest(instance_type, layers.types)}")
    built = layers.resolve(instance_type)
    targets = [
        Target(f"sim-{number + 1:04}", f"sim-{number + 1:04}", groups=(f"rack{number // _NODES_PER_RACK + 1}",))
        for number in range(int(match[2]))
    ]
    planted: dict[str, frozenset[str]] = {target.name: frozenset() for target in targets}
    for text in wanted:
        nodes, fault = _fault(text)
        if fault.hardware and fault.hardware not in hardware_of(Identity(), built):
            raise BadInput(f"--sim-fault {text}: a {instance_type} has no {fault.hardware}")
        for name in nodes:
            if name not in planted:
                raise BadInput(f"--sim-fault {text}: there is no node {name}, only {names.fold(planted)}")
            planted[name] |= {fault.name}
    return Fleet(instance_type, built, targets, {name: found for name, found in planted.items() if found})


def _fault(text: str) -> tuple[list[str], Fault]:
    nodes, _, name = text.rpartition("=")
    if not nodes:
        raise BadInput(f"--sim-fault takes NODE=FAULT, not {text!r}")
    if name not in faults():
        raise BadInput(f"no fault is called {name!r}{nearest(name, faults()) or ': see `nodeproof sim faults`'}")
    return [host for pattern in names.split_list(nodes) for host in names.expand(pattern)], faults()[name]
