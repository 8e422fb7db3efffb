"""NVIDIA GPUs, as NVML and the PCI bus show them."""

import json

from nodeproof.model.command import Command, Result
from nodeproof.model.identity import PciDevice
from nodeproof.sim.node import PCI, SimNode, answers, fault, hung, printed
from nodeproof.sim.parts.stress_ng import HANG

GPU_MISSING = fault("gpu-missing", "a GPU is not on the PCI bus", "reboot", hardware="gpu")
NVLINK_DOWN = fault("nvlink-down", "one NVLink of one GPU is inactive", "reboot", hardware="nvlink")
OLD_DRIVER = fault("old-driver", "it runs another NVIDIA driver than the rest", "monitor", hardware="gpu")


def addresses(node: SimNode) -> list[str]:
    count = (node.built.gpu.count or 0) - (GPU_MISSING in node.faults)
    return [f"0000:{0x53 + 0x11 * slot:02x}:00.0" for slot in range(count)]


def victim(node: SimNode) -> int:
    """The index of the GPU that faults are planted in."""
    return min(3, len(addresses(node)) - 1)


def _devices(node: SimNode) -> list[PciDevice]:
    switches = range(node.built.nvlink.switches or 0)
    return [
        *(PciDevice(address, "10de", "2330", "0302", "nvidia") for address in addresses(node)),
        *(PciDevice(f"0000:{0xD0 + slot:02x}:00.0", "10de", "22a3", "0680", "nvidia-nvswitch") for slot in switches),
    ]


PCI.append(_devices)


@answers("nvml")
def nvml(node: SimNode, command: Command) -> Result:
    if HANG in node.faults:
        return hung(command)
    gpus = []
    for index, address in enumerate(addresses(node)):
        dice = node.dice(f"gpu {index}")
        links: list[object] = [1] * (node.built.nvlink.links or 0)
        if NVLINK_DOWN in node.faults and index == victim(node):
            links[5] = 0
        digits = f"{dice.getrandbits(128):032x}"
        gpus.append(
            {
                "index": index,
                "name": f"NVIDIA {node.built.gpu.model}",
                "uuid": f"GPU-{digits[:8]}-{digits[8:12]}-{digits[12:16]}-{digits[16:20]}-{digits[20:]}",
                "serial": f"165{dice.randrange(10**10):010}",
                "pci": f"0000{address.upper()}",
                "mig": [0, 0],
                "links": links or [{"error": 3}],
                "processes": [],
            }
        )
    driver = "550.127.05" if OLD_DRIVER in node.faults else "570.148.08"
    return printed(json.dumps({"nvml": None, "count": len(gpus), "driver": driver, "gpus": gpus}) + "\n")
