"""Software and firmware that differ from node to node. This file's name sorts before those of the collectives."""

from collections.abc import Iterable

import pytest

from nodeproof import Findings, Node
from nodeproof.engine.node import gather_all
from nodeproof.fleet.drift import Census
from nodeproof.hardware.host import versions
from nodeproof.hardware.host.versions import VERSIONS, Versions
from nodeproof.hardware.nvidia.facts import Gpus
from nodeproof.hardware.nvidia.query import GPUS

Installed = dict[str, Versions]


def compare(census: Census, node: Node, findings: Findings) -> None:
    things = census.comparable(node.host)
    if not things:
        pytest.skip("there is no version of it on this node and a like one to compare")
    for what in things:
        if differs := census.difference(node.host, what):
            own = f"its {what} is {differs.own}" if differs.own else f"no {what} was found on it"
            usual = differs.usual or "none"
            findings.add("monitor", f"{own}, but {differs.having} of {differs.among} like nodes have {usual}")


def census_of(nodes: list[Node], installed: Installed, things: Iterable[str]) -> Census:
    """A node that lacks one of these things differs from those that have it."""
    found = {name: {what: own.installed.get(what, "") for what in things} for name, own in installed.items()}
    return Census((node.host for node in nodes), found)


@pytest.fixture(scope="session")
def installed(nodes: list[Node]) -> Installed:
    return gather_all(nodes, VERSIONS)


@pytest.fixture(scope="session")
def gpus(nodes: list[Node]) -> dict[str, Gpus]:
    return gather_all((node for node in nodes if "gpu" in node.host.hardware), GPUS)


@pytest.fixture(scope="session")
def kernels(nodes: list[Node]) -> Census:
    return Census((node.host for node in nodes), {node.name: {"kernel": node.host.identity.kernel} for node in nodes})


@pytest.fixture(scope="session")
def drivers(nodes: list[Node], gpus: dict[str, Gpus], installed: Installed) -> Census:
    found: dict[str, dict[str, str]] = {node.name: {} for node in nodes}
    for name, own in installed.items():
        found[name] |= {what: own.installed.get(what, "") for what in (versions.NEURON_DRIVER, versions.MLX5_DRIVER)}
    for name, facts in gpus.items():
        found[name] |= {"NVIDIA driver": facts.driver} if facts.driver else {}
    return Census((node.host for node in nodes), found)


@pytest.fixture(scope="session")
def firmware(nodes: list[Node], gpus: dict[str, Gpus], installed: Installed) -> Census:
    found: dict[str, dict[str, str]] = {node.name: {} for node in nodes}
    for name, own in installed.items():
        found[name] |= {f"firmware for {board} cards": version for board, version in own.cards.items()}
        found[name] |= {what: version for what, version in own.installed.items() if what == versions.BIOS}
    for name, facts in gpus.items():
        if vbios := sorted({gpu.vbios for gpu in facts.devices if gpu.vbios}):
            found[name]["VBIOS"] = ", ".join(vbios)
    return Census((node.host for node in nodes), found)


@pytest.fixture(scope="session")
def nccl_libraries(nodes: list[Node], installed: Installed) -> Census:
    return census_of(nodes, installed, (versions.NCCL, versions.NCCL_PLUGIN))


@pytest.fixture(scope="session")
def efa_software(nodes: list[Node], installed: Installed) -> Census:
    return census_of(nodes, installed, (versions.EFA_INSTALLER, versions.EFA_DRIVER, versions.LIBFABRIC))


def test_kernel_version(node: Node, kernels: Census, findings: Findings) -> None:
    """The node runs the same kernel as most like nodes.

    Verdicts: `monitor` when another version is at least as common
    Run against: real SSH, simulation
    """
    compare(kernels, node, findings)


def test_driver_version(node: Node, drivers: Census, findings: Findings) -> None:
    """The node runs the same NVIDIA, Neuron and mlx5 drivers as most like nodes.

    Verdicts: `monitor` when another version is at least as common
    Run against: a stand-in library over real SSH, simulation
    """
    compare(drivers, node, findings)


def test_firmware_version(node: Node, firmware: Census, findings: Findings) -> None:
    """The node has the same BIOS, VBIOS and network card firmware as most like nodes.

    Verdicts: `monitor` when another version is at least as common
    Run against: stand-in files over real SSH, simulation
    """
    compare(firmware, node, findings)


@pytest.mark.gpu
def test_nccl_version(node: Node, nccl_libraries: Census, findings: Findings) -> None:
    """The node has the same NCCL and aws-ofi-nccl libraries as most like nodes.

    Verdicts: `monitor` when another version, or none, is at least as common
    Run against: stand-in files over real SSH, simulation
    """
    compare(nccl_libraries, node, findings)


@pytest.mark.efa
def test_efa_version(node: Node, efa_software: Census, findings: Findings) -> None:
    """The node has the same EFA installer release, EFA driver and libfabric as most like nodes.

    Verdicts: `monitor` when another version, or none, is at least as common
    Run against: stand-in files over real SSH, simulation
    """
    compare(efa_software, node, findings)
