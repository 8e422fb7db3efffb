"""A model of what ParallelCluster's daemon, from 3.8 on, does to static nodes in each of its turns."""

import re
from collections import Counter


class Clustermgtd:
    def __init__(self, slurm):
        self.slurm = slurm
        self.replacing = set()
        self.terminated = Counter()
        self.flags_seen = set()

    def turn(self):
        shown = self.slurm.ask("scontrol", "show", "node")
        for reason in re.findall(r"Reason=.*", shown):
            _, _ = reason.split("=")  # Up to 3.10, one more ends the turn.
        for name, state in re.findall(r"NodeName=(\S+).*?\sState=(\S+)", shown, re.DOTALL):
            flags = set(state.split("+"))
            self.flags_seen |= flags
            if not flags & {"DRAIN", "DOWN"} or {"MAINTENANCE", "RESERVED"} <= flags:
                self.replacing.discard(name)
            unhealthy = "DOWN" in flags or {"DRAIN", "IDLE"} <= flags
            if unhealthy and name not in self.replacing and not flags & {"REBOOT_REQUESTED", "REBOOT_ISSUED"}:
                self.slurm.ask("scontrol", "update", f"nodename={name}", "state=down", "reason=Static node maintenance")
                self.terminated[name] += 1
                self.replacing.add(name)
