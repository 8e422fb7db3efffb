"""That every Trainium or Inferentia device is there."""

import pytest

import nodeproof
from nodeproof import Findings, Node
from nodeproof.hardware.neuron.inventory import INVENTORY, Inventory, devices_of
from nodeproof.hardware.neuron.sysfs import NO_DRIVER
from nodeproof.thresholds.file import type_name

pytestmark = pytest.mark.neuron

inventory = nodeproof.probe(INVENTORY)


def test_neuron_count(inventory: Inventory, node: Node, findings: Findings) -> None:
    """The driver has as many Neuron devices as the node should. A saved file may name its own instance type.

    Verdicts: `reboot` when a device is missing; `inconclusive` when the driver is not loaded, neuron-ls fails, a
    container or a file shows only part of the node, or the count is right for another profile
    Thresholds: `neuron.devices`
    Run against: captured output, reconstructed output, stand-in tools over real SSH, simulation
    """
    identity, named = node.host.identity, inventory.instance_type or node.instance_type
    on_bus, count = len(identity.neurons), len(inventory.devices)
    given = node.thresholds.neuron.devices or devices_of(named)
    expected = given or max(on_bus, inventory.implied)
    shortfall = f"{count} of {expected} Neuron devices"
    if inventory.driver:
        findings.version("Neuron driver", inventory.driver)

    if inventory.driver is None:
        findings.add("inconclusive", NO_DRIVER)
        if identity.pci and on_bus < (built := devices_of(type_name(identity.product)) or 0):
            message = f"{on_bus} of {built} Neuron devices are on the PCI bus"
            findings.add("reboot", message, threshold="neuron.devices", measured=on_bus, expected=built)
    elif not inventory.lists_all and (
        not inventory.whole or count * 2 <= expected or (not given and count == expected)
    ):
        pytest.skip("the file does not show how many devices the node has")
    elif not inventory.whole:
        findings.add("inconclusive", "the output of neuron-ls is cut off")
    elif count > expected or (count < expected and count == devices_of(named)):
        findings.add("inconclusive", f"{shortfall}: check the instance type and neuron.devices")
    elif count < expected and (
        (identity.contained and on_bus >= expected) or (node.host.from_file and not given and count * 2 <= expected)
    ):
        findings.add("inconclusive", f"{shortfall} are visible, as in a container that was given only some")
    elif count < expected:
        absent = [str(index) for index in range(min(expected, 1000)) if index not in inventory.devices]
        message = f"{shortfall}; there is no device {', '.join(absent)}"
        findings.add("reboot", message, threshold="neuron.devices", measured=count, expected=expected)
    elif inventory.problem:
        findings.add("inconclusive", f"sysfs has {shortfall}, but neuron-ls failed: {inventory.problem}")
    elif node.host.from_file and not given and not inventory.linked:
        findings.add("inconclusive", "the file names no known instance type to count against: give --instance-type")
