"""The NVIDIA driver's messages in the kernel log."""

from nodeproof.model.command import Command
from nodeproof.sim.node import KERNEL_LINES, UPTIME, SimNode, fault
from nodeproof.sim.parts.gpus import addresses, victim

XID13 = fault("xid13", "a job's own bug raised Xid 13", "monitor", hardware="gpu")
XID79 = fault("xid79", "a GPU fell off the bus (Xid 79)", "reboot", hardware="gpu")


def _messages(node: SimNode, command: Command) -> list[tuple[float, str]]:
    if not addresses(node):
        return []
    xid = f"NVRM: Xid (PCI:{addresses(node)[victim(node)][:-2]}):"
    messages = [(9.4, "NVRM: loading NVIDIA UNIX Open Kernel Module for x86_64")]
    if XID13 in node.faults:
        text = f"{xid} 13, pid=48211, name=python3, Graphics SM Warp Exception: Out Of Range Address"
        messages += [(UPTIME - 7200 + repeat / 1000, text) for repeat in range(3)]
    if XID79 in node.faults:
        messages.append((UPTIME - 600, f"{xid} 79, GPU has fallen off the bus."))
    return messages


KERNEL_LINES.append(_messages)
