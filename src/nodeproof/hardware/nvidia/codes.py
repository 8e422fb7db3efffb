"""NVIDIA's codes and names, from nvml.h and from what nvidia-smi prints."""

import re

from nodeproof.model.verdict import Verdict

UNKNOWN_ERROR = "Unknown Error"
NO_PERMISSION = "Insufficient Permissions"
LOST = ("GPU is lost", "GPU requires reset")

ERRORS = {
    4: NO_PERMISSION,
    8: "Insufficient External Power",
    9: "Driver Not Loaded",
    10: "Timeout",
    11: "Interrupt Request Issue",
    12: "NVML Shared Library Not Found",
    14: "Corrupted infoROM",
    15: "GPU is lost",
    16: "GPU requires reset",
    17: "GPU access blocked by the operating system",
    18: "Driver/library version mismatch",
    999: UNKNOWN_ERROR,
}

NOT_APPLICABLE = frozenset({2, 3, 6, 13, 21, 22, 25, 26})
"""The GPU or the driver has no such reading: a bad argument, not supported, no such function, and the like."""

_UNDERPOWERED = "Unable to communicate with GPU because it is insufficiently powered"
UNREACHABLE = (*LOST, UNKNOWN_ERROR, ERRORS[8], ERRORS[11], _UNDERPOWERED)
"""Given in place of a GPU's handle, these blame the GPU. Any other error there is the host's or the user's."""

_FIXES = {
    NO_PERMISSION: "this user may not use the GPUs",
    ERRORS[9]: "the NVIDIA driver is not loaded",
    ERRORS[12]: "libnvidia-ml.so.1 was not found: install the NVIDIA driver",
    ERRORS[17]: "the operating system blocks access to the GPUs",
    ERRORS[18]: "the NVIDIA driver and its library differ in version: reload the driver",
}

RECOVERY_ACTIONS = {
    0: "None",
    1: "Reset",
    2: "Reboot",
    3: "Drain P2P",
    4: "Drain and Reset",
    5: "Recover IMEX Domain",
    6: "Bus Reset",
    7: "System Reboot",
}

HW_SLOWDOWN, HW_THERMAL = "hardware slowdown", "hardware thermal slowdown"
POWER_BRAKE, SW_THERMAL = "power brake", "software thermal slowdown"

SLOWDOWN_BITS = {0x8: HW_SLOWDOWN, 0x20: SW_THERMAL, 0x40: HW_THERMAL, 0x80: POWER_BRAKE}

SLOWDOWNS = {
    # With neither of its two causes beside it, this one may be no more than a change of clocks in progress.
    HW_SLOWDOWN: Verdict.MONITOR,
    SW_THERMAL: Verdict.MONITOR,
    # These cut the clocks by half or more.
    HW_THERMAL: Verdict.REBOOT,
    POWER_BRAKE: Verdict.REBOOT,
}

FABRIC_STATES = {1: "Not Started", 2: "In Progress", 3: "Completed"}
FABRIC_HEALTH = {1: "Healthy", 2: "Unhealthy", 3: "Limited Capacity"}

LINK_FAILURES = ("Recovery", "Link recovery failed events")
"""NVLink counters of errors that sending again did not mend."""
LINK_RETRAINS = ("Link recovery successful events",)
LINK_RETRIES = ("Replay", "CRC", "Data CRC", "Flit CRC", "Effective", "Symbol", "Local link integrity")
"""NVLink counters of damaged or repeated packets. Blackwell's raw and corrected bit errors are normal, and left out."""

MODULE_LINKS = (
    (re.compile(r"\bV100.SXM"), 6),
    (re.compile(r"\bA100.SXM"), 12),
    (re.compile(r"\bH100 (80GB HBM3|SXM)|\bH200\b(?! NVL)|\bG?B[23]00\b"), 18),
)

SWITCHED_LINKS = (6, 8, 12, 18)
"""How many links lead from one GPU to another through NVSwitches: V100, A800 and H800, A100, H100 and later."""


def error_words(code: int) -> str:
    return ERRORS.get(code, f"NVML error {code}")


def cannot_start(words: str) -> str:
    fix = next((fix for known, fix in _FIXES.items() if known.lower() in words.lower()), "")
    return f"{fix} ({words})" if fix else f"NVML could not start: {words}"


def recovery_verdict(action: str) -> Verdict:
    """An IMEX domain spans many nodes, so this node's restart would not mend it."""
    if action == "None":
        return Verdict.HEALTHY
    return Verdict.REBOOT if re.search("reset|reboot|drain", action, re.IGNORECASE) else Verdict.MONITOR
