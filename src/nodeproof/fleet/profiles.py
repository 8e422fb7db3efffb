"""Decides what each node should have: from its profile, else from its PCI bus and from the nodes like it."""

from collections import Counter, defaultdict
from collections.abc import Hashable, Iterable, Mapping, Sequence
from typing import TypeVar

from msgspec.structs import replace

from nodeproof.hardware.base import Host
from nodeproof.model.identity import Identity
from nodeproof.model.target import Target
from nodeproof.thresholds.file import Layer, type_name
from nodeproof.thresholds.layers import Layers
from nodeproof.thresholds.schema import Origin, Thresholds

Value = TypeVar("Value", bound=Hashable)

PCI_BUS = "the PCI bus"
LIKE_NODES = "the PCI bus of most like nodes"


def majority(values: Iterable[Value]) -> Value | None:
    """The value that more than half have, if there is one."""
    counts = Counter(values)
    return next((value for value, count in counts.most_common(1) if count * 2 > counts.total()), None)


def describe(
    targets: Sequence[Target], seen: Mapping[str, Identity | str], layers: Layers, fallback_type: str
) -> list[Host]:
    """`seen` holds each node's identity, or why it could not be had."""
    hosts = [_sighted(target, seen[target.name], layers, fallback_type) for target in targets]
    gpu_counts: dict[str, list[int]] = defaultdict(list)
    for host in hosts:
        if not host.unreachable:
            gpu_counts[host.kind].append(len(host.identity.gpus))
    usual = {kind: majority(counts) or 0 for kind, counts in gpu_counts.items() if len(counts) >= 3}
    resolved: dict[Hashable, Thresholds] = {}
    described = []
    for host in _mark_aliases(hosts):
        own, others = len(host.identity.gpus), usual.get(host.kind, 0)
        key = (host.instance_type, host.target.groups, own, others)
        if key not in resolved:
            origin = Origin(LIKE_NODES if others > own else PCI_BUS)
            inferred: Layer = {"gpu.count": (max(own, others), origin)} if own or others else {}
            resolved[key] = layers.resolve(type_name(host.instance_type), host.target.groups, inferred)
        described.append(replace(host, thresholds=resolved[key], hardware=hardware_of(host.identity, resolved[key])))
    return described


def _sighted(target: Target, seen: Identity | str, layers: Layers, fallback_type: str) -> Host:
    identity, unreachable = (Identity(), seen) if isinstance(seen, str) else (seen, "")
    product = type_name(identity.product)
    # DMI spells a DGX as DGXH100 or "DGX A100 920-23687-2530-000".
    squashed = "".join(filter(str.isalnum, product))
    dgx = (name for name in layers.types if name.startswith("dgx-") and squashed.startswith(name.replace("-", "")))
    profile = product if product in layers.types else fallback_type or next(dgx, "")
    return Host(
        target=target,
        identity=identity,
        thresholds=Thresholds(),
        instance_type=profile or identity.product,
        kind=profile or f"{identity.product or 'unknown type'} with {identity.cpus} CPUs",
        unreachable=unreachable,
    )


def _mark_aliases(hosts: list[Host]) -> list[Host]:
    """A second name for one machine would pass for a node that was never tested."""
    first: dict[tuple[str, ...], str] = {}
    marked = []
    for host in hosts:
        identity = host.identity
        machine = (identity.boot_id, identity.hostname, identity.endpoint)
        other = first.setdefault(machine, host.name) if all(machine) else host.name
        problem = f"this name leads to the same machine as {other}: correct the node list or DNS"
        marked.append(host if other == host.name else replace(host, unreachable=problem))
    return marked


def hardware_of(identity: Identity, expected: Thresholds) -> frozenset[str]:
    gpus = bool(identity.gpu_files) if expected.gpu.count is None else expected.gpu.count > 0
    has = {
        "gpu": gpus,
        "nvlink": gpus and (expected.gpu.count != 1 if expected.nvlink.links is None else expected.nvlink.links > 0),
        "efa": bool(expected.efa.most or identity.efas if expected.efa.count is None else expected.efa.count),
        "infiniband": bool(expected.ib.devices)
        or (
            bool(identity.connectx and expected.efa.most is None)
            if expected.ib.ports is None
            else expected.ib.ports > 0
        ),
        "neuron": bool(identity.neurons if expected.neuron.devices is None else expected.neuron.devices),
    }
    return frozenset(name for name, present in has.items() if present)
