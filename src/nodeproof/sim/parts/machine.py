"""The machine itself: its identity, its kernel log, and who is using it."""

import time

from nodeproof.model.command import Command, Result
from nodeproof.sim.node import (
    KERNEL_LINES,
    MISSING_PROGRAMS,
    PCI,
    SLURM_JOB,
    UPTIME,
    SimNode,
    answers,
    fault,
    printed,
)
from nodeproof.tools.preflight import need_id

OLD_KERNEL = fault("old-kernel", "it runs another kernel than the rest", "monitor")
CLOCK_SKEW = "clock-skew"
MEMORY_MISSING = "memory-missing"

CPUS = 192


def _kernel(node: SimNode) -> str:
    return "6.5.0-1024-aws" if OLD_KERNEL in node.faults else "6.8.0-1029-aws"


@answers("identity")
def identity(node: SimNode, command: Command) -> Result:
    devices = [device for part in PCI for device in part(node)]
    lines = [
        f"clock={time.time() + 90 * (CLOCK_SKEW in node.faults):.9f}",
        f"hostname={node.name}",
        f"kernel={_kernel(node)}",
        f"cpus={CPUS}",
        f"uptime={UPTIME:.2f} {UPTIME * CPUS:.2f}",
        f"memory=MemTotal:       {1966080000 if MEMORY_MISSING in node.faults else 2097112352} kB",
        f"product={node.instance_type}",
        f"asset_tag=i-0{node.dice('instance').getrandbits(64):016x}",
        *(f"pci={d.address} 0x{d.vendor} 0x{d.device} 0x{d.kind}00 {d.driver}" for d in devices),
        "end=yes",
    ]
    return printed("\n".join(lines) + "\n")


@answers("preflight")
def preflight(node: SimNode, command: Command) -> Result:
    absent = {program for name, program in MISSING_PROGRAMS.items() if name in node.faults}
    return printed("".join(f"missing {need_id(need)}\n" for need in command.needs if need.what in absent))


@answers("slurm-jobs")
def slurm_jobs(node: SimNode, command: Command) -> Result:
    return printed("Slurm job 4211\n" * (SLURM_JOB in node.faults))


@answers("kernel-log")
def kernel_log(node: SimNode, command: Command) -> Result:
    messages = [(0.0, f"Linux version {_kernel(node)} (buildd@lcy02) (gcc 12.3.0) #31-Ubuntu SMP")]
    messages += sorted((message for part in KERNEL_LINES for message in part(node, command)), key=lambda m: m[0])
    lines = "".join(f"[{seconds:12.6f}] {text}\n" for seconds, text in messages)
    return printed(f"== clock\n{UPTIME:.2f} {time.time():.0f}\n== log\n{lines}")
