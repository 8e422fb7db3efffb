"""Every error id of DCGM 4.6.0 (`dcgm_errors.h`), with NVIDIA's severity and advice beside nodeproof's verdict.

The verdict follows the id, not the severity or the exit status: those differ between releases, and "isolate" also
covers a bad library and, up to 3.1, persistence mode. A fault that NVML shows too has the same code and verdict here.
`faults.py` refines a row where the message has a figure or a cause.
"""

from typing import NamedTuple

from nodeproof.model.finding import Kind
from nodeproof.model.verdict import Verdict


class Fault(NamedTuple):
    """What nodeproof makes of a message."""

    code: str
    verdict: Verdict
    kind: Kind = "limit"
    threshold: str = ""
    measured: float | None = None
    expected: float | None = None
    fix: str = ""
    overrated: bool = False
    """A health watch calls it a failure, however mild it is."""


class Error(NamedTuple):
    name: str
    severity: str
    advice: str
    fault: Fault


_NOTE, _MONITOR, _INCONCLUSIVE, _REBOOT, _REPLACE = Verdict

UNTESTED = Fault("dcgm.error", _INCONCLUSIVE, "untested")
NO_ENGINE = Fault("dcgm.no-engine", _INCONCLUSIVE, "untested")
SKIPPED = Fault("dcgm.skipped", _NOTE)
NOTICE = Fault("dcgm.notice", _MONITOR)
UNCORRECTABLE = Fault("gpu.ecc.uncorrectable", _REBOOT, "event")
CORRECTED = Fault("gpu.ecc.corrected", _MONITOR, "event")
PENDING = Fault("gpu.memory.repair-pending", _REBOOT, "event")
REMAP_FAILED = Fault("gpu.memory.remap-failed", _REPLACE, "event")
WORN_OUT = Fault("gpu.memory.worn-out", _REPLACE)
WRONG_MEMORY = Fault("gpu.wrong-memory", _REPLACE, "wrong-data")
WRONG_RESULT = Fault("gpu.wrong-result", _REPLACE, "wrong-data")
WRONG_COPY = Fault("gpu.wrong-peer-copy", _REPLACE, "wrong-data")
RESET = Fault("gpu.reset-required", _REBOOT, "event")
HOT = Fault("gpu.hot", _MONITOR)
SLOW = Fault("gpu.slow-arithmetic", _REBOOT)
SLOW_PCIE = Fault("gpu.slow-pcie", _REBOOT)
REPLAYS = Fault("gpu.pcie.replays", _MONITOR, "event")
PCIE_ERRORS = Fault("gpu.pcie.errors", _REBOOT)
LINK_DOWN = Fault("nvlink.down", _REBOOT)
LINK_ERRORS = Fault("nvlink.errors", _MONITOR, "event")
LINK_RECOVERY = Fault("nvlink.recovery", _REBOOT, "event")
LINK_FLOOD = Fault("nvlink.flood", _REPLACE)
SWITCH_FATAL = Fault("nvswitch.fatal", _REBOOT, "event")
NO_FABRIC = Fault("fabric.not-joined", _INCONCLUSIVE)

# NVIDIA's advice, in short.
_TRIAGE = "read DCGM's and the kernel's logs, reset the GPU, and test again"
_FIELD = "run NVIDIA's field diagnostic"
_CONFIG = "check the settings of DCGM and of the node"
_WATCH = "keep using it, and watch it"
_RESET = "reset the GPU, or reboot"
_COOLING = "check the cooling"
_REPORT = "send NVIDIA a bug report"
_LIBRARY = "check that NVIDIA's and CUDA's libraries are installed and found"
_FABRIC = "check Fabric Manager and its log"
ENGINE = "start DCGM's host engine: sudo systemctl start nvidia-dcgm, or sudo nv-hostengine"

_ROWS = {
    0: ("OK", "unknown", "", UNTESTED),
    1: ("UNKNOWN", "unknown", "", UNTESTED),
    2: ("UNRECOGNIZED", "unknown", "", UNTESTED),
    3: ("PCI_REPLAY_RATE", "isolate", "reseat the GPU, and test its PCIe path", REPLAYS),  # Only ever a warning.
    4: ("VOLATILE_DBE_DETECTED", "isolate", _RESET, UNCORRECTABLE),
    5: ("VOLATILE_SBE_DETECTED", "monitor", _WATCH, CORRECTED),
    6: ("PENDING_PAGE_RETIREMENTS", "reset", _WATCH, PENDING),
    7: ("RETIRED_PAGES_LIMIT", "isolate", _FIELD, WORN_OUT),
    8: ("RETIRED_PAGES_DBE_LIMIT", "isolate", _FIELD, WORN_OUT),
    9: ("CORRUPT_INFOROM", "triage", "flash the InfoROM", Fault("gpu.inforom", _MONITOR, "event")),
    10: ("CLOCKS_EVENT_THERMAL", "monitor", _COOLING, HOT),
    11: ("POWER_UNREADABLE", "monitor", _TRIAGE, NOTICE),
    12: ("CLOCKS_EVENT_POWER", "monitor", _WATCH, Fault("dcgm.notice", _NOTE)),  # Load is meant to reach the cap.
    13: ("NVLINK_ERROR_THRESHOLD", "isolate", _WATCH, LINK_ERRORS),
    14: ("NVLINK_DOWN", "triage", _TRIAGE, LINK_DOWN),
    15: ("NVSWITCH_FATAL_ERROR", "isolate", _FIELD, SWITCH_FATAL),  # As for a fatal SXid.
    16: ("NVSWITCH_NON_FATAL_ERROR", "monitor", _WATCH, NOTICE),
    17: ("NVSWITCH_DOWN", "monitor", _TRIAGE, NOTICE),
    18: ("NO_ACCESS_TO_FILE", "config", "check that the file exists and may be read", UNTESTED),
    19: ("NVML_API", "monitor", _LIBRARY, UNTESTED),
    20: ("DEVICE_COUNT_MISMATCH", "config", "look for a cgroup that hides GPUs", UNTESTED),
    21: ("BAD_PARAMETER", "unknown", _REPORT, UNTESTED),
    22: ("CANNOT_OPEN_LIB", "triage", _LIBRARY, UNTESTED),
    23: ("DENYLISTED_DRIVER", "config", "load NVIDIA's driver instead", UNTESTED),
    24: ("NVML_LIB_BAD", "isolate", _LIBRARY, UNTESTED),
    25: ("GRAPHICS_PROCESSES", "reset", "stop the display server", NOTICE),  # Only ever a warning.
    26: ("HOSTENGINE_CONN", "monitor", ENGINE, NO_ENGINE),
    27: ("FIELD_QUERY", "monitor", _TRIAGE, UNTESTED),
    28: ("BAD_CUDA_ENV", "config", "unset the variable", UNTESTED),
    29: ("PERSISTENCE_MODE", "config", "run nvidia-smi -pm 1", NOTICE),
    30: ("LOW_BANDWIDTH", "triage", f"check the limit, then {_FIELD}", SLOW_PCIE),
    31: ("HIGH_LATENCY", "triage", f"check the limit, then {_FIELD}", SLOW_PCIE),
    32: ("CANNOT_GET_FIELD_TAG", "monitor", "", UNTESTED),
    33: ("FIELD_VIOLATION", "isolate", _TRIAGE, UNTESTED),
    34: ("FIELD_THRESHOLD", "monitor", _TRIAGE, UNTESTED),
    35: ("FIELD_VIOLATION_DBL", "isolate", _TRIAGE, UNTESTED),
    36: ("FIELD_THRESHOLD_DBL", "isolate", _TRIAGE, UNTESTED),
    37: ("UNSUPPORTED_FIELD_TYPE", "triage", _TRIAGE, UNTESTED),
    38: ("FIELD_THRESHOLD_TS", "isolate", _TRIAGE, UNTESTED),
    39: ("FIELD_THRESHOLD_TS_DBL", "isolate", _TRIAGE, UNTESTED),
    40: ("THERMAL_VIOLATIONS", "monitor", _COOLING, HOT),
    41: ("THERMAL_VIOLATIONS_TS", "monitor", _COOLING, HOT),
    42: ("TEMP_VIOLATION", "monitor", _COOLING, HOT),
    43: ("CLOCKS_EVENT_VIOLATION", "monitor", _TRIAGE, HOT),
    44: ("INTERNAL", "triage", _TRIAGE, UNTESTED),
    45: ("PCIE_GENERATION", "triage", _CONFIG, Fault("gpu.pcie.generation", _REBOOT)),
    46: ("PCIE_WIDTH", "config", _CONFIG, Fault("gpu.pcie.narrow", _REBOOT)),
    47: ("ABORTED", "config", "", UNTESTED),
    48: ("TEST_DISABLED", "config", _CONFIG, SKIPPED),
    49: ("CANNOT_GET_STAT", "triage", "check that the host engine answers", UNTESTED),
    50: ("STRESS_LEVEL", "triage", _TRIAGE, SLOW),
    51: ("CUDA_API", "monitor", _TRIAGE, UNTESTED),
    52: ("FAULTY_MEMORY", "isolate", _FIELD, WRONG_RESULT),  # The matrix test's results differ.
    53: ("CANNOT_SET_WATCHES", "monitor", _TRIAGE, UNTESTED),
    54: ("CUDA_UNBOUND", "triage", _TRIAGE, UNTESTED),
    55: ("ECC_DISABLED", "config", "run nvidia-smi -e 1, and reboot", SKIPPED),
    56: ("MEMORY_ALLOC", "triage", _TRIAGE, UNTESTED),
    57: ("CUDA_DBE", "isolate", _FIELD, UNCORRECTABLE),
    58: ("MEMORY_MISMATCH", "isolate", _FIELD, WRONG_MEMORY),
    59: ("CUDA_DEVICE", "triage", f"unset CUDA_VISIBLE_DEVICES, and {_LIBRARY}", UNTESTED),
    60: ("ECC_UNSUPPORTED", "config", _CONFIG, SKIPPED),
    61: ("ECC_PENDING", "monitor", "reboot, to turn ECC on", UNTESTED),
    62: ("MEMORY_BANDWIDTH", "triage", _TRIAGE, Fault("gpu.slow-memory", _REBOOT)),
    63: ("TARGET_POWER", "triage", "check its clocks and its load", Fault("gpu.low-power", _REBOOT)),
    64: ("API_FAIL", "triage", _TRIAGE, UNTESTED),
    65: ("API_FAIL_GPU", "triage", _TRIAGE, UNTESTED),
    66: ("CUDA_CONTEXT", "triage", "check the driver's version, and look for conflicting libraries", UNTESTED),
    67: ("DCGM_API", "triage", _TRIAGE, UNTESTED),
    68: ("CONCURRENT_GPUS", "config", _CONFIG, SKIPPED),
    69: ("TOO_MANY_ERRORS", "monitor", "", NOTICE),
    70: ("NVLINK_CRC_ERROR_THRESHOLD", "isolate", _FIELD, LINK_FLOOD),
    71: ("NVLINK_ERROR_CRITICAL", "isolate", _FIELD, LINK_FLOOD),
    72: ("ENFORCED_POWER_LIMIT", "config", "raise the limit", Fault("gpu.power-cap", _INCONCLUSIVE, "setting")),
    73: ("MEMORY_ALLOC_HOST", "triage", "end what holds the host's memory", UNTESTED),
    74: ("GPU_OP_MODE", "monitor", "run nvidia-smi --gom=0", UNTESTED),
    75: ("NO_MEMORY_CLOCKS", "monitor", "", UNTESTED),
    76: ("NO_GRAPHICS_CLOCKS", "monitor", "", UNTESTED),
    77: ("HAD_TO_RESTORE_STATE", "triage", _TRIAGE, UNTESTED),
    78: ("L1TAG_UNSUPPORTED", "config", _CONFIG, SKIPPED),
    79: ("L1TAG_MISCOMPARE", "isolate", _FIELD, WRONG_MEMORY),
    80: ("ROW_REMAP_FAILURE", "reset", _RESET, REMAP_FAILED),  # It meets NVIDIA's rule for a return.
    81: ("UNCONTAINED_ERROR", "isolate", _RESET, Fault("xid.95", _REBOOT, "event")),
    82: ("EMPTY_GPU_LIST", "config", _CONFIG, UNTESTED),
    83: ("DBE_PENDING_PAGE_RETIREMENTS", "reset", _RESET, PENDING),
    84: ("UNCORRECTABLE_ROW_REMAP", "reset", "", PENDING),
    85: ("PENDING_ROW_REMAP", "reset", _TRIAGE, PENDING),
    86: ("BROKEN_P2P_MEMORY_DEVICE", "isolate", _REPORT, WRONG_COPY),
    87: ("BROKEN_P2P_WRITER_DEVICE", "isolate", _REPORT, WRONG_COPY),
    88: ("NVSWITCH_NVLINK_DOWN", "isolate", _FABRIC, LINK_DOWN),
    89: ("EUD_BINARY_PERMISSIONS", "triage", "", UNTESTED),
    90: ("EUD_NON_ROOT_USER", "triage", "", UNTESTED),
    91: ("EUD_SPAWN_FAILURE", "triage", "", UNTESTED),
    92: ("EUD_TIMEOUT", "triage", "", UNTESTED),
    93: ("EUD_ZOMBIE", "triage", "", UNTESTED),
    94: ("EUD_NON_ZERO_EXIT_CODE", "triage", "", UNTESTED),
    95: ("EUD_TEST_FAILED", "isolate", "", Fault("dcgm.eud", _REPLACE)),
    96: ("FILE_CREATE_PERMISSIONS", "config", "give the host engine a --home-dir that it may write", UNTESTED),
    97: ("PAUSE_RESUME_FAILED", "triage", "", UNTESTED),
    98: ("PCIE_H_REPLAY_VIOLATION", "isolate", "", PCIE_ERRORS),
    99: ("GPU_EXPECTED_NVLINKS_UP", "triage", _FABRIC, LINK_DOWN),
    100: ("NVSWITCH_EXPECTED_NVLINKS_UP", "triage", _FABRIC, LINK_DOWN),
    101: ("XID_ERROR", "triage", "look the Xid up", NOTICE),
    102: ("SBE_VIOLATION", "isolate", _FIELD, CORRECTED),
    103: ("DBE_VIOLATION", "isolate", _FIELD, UNCORRECTABLE),
    104: ("PCIE_REPLAY_VIOLATION", "isolate", _FIELD, PCIE_ERRORS),
    105: ("SBE_THRESHOLD_VIOLATION", "isolate", _FIELD, CORRECTED),
    106: ("DBE_THRESHOLD_VIOLATION", "isolate", _FIELD, UNCORRECTABLE),
    107: ("PCIE_REPLAY_THRESHOLD_VIOLATION", "isolate", _FIELD, PCIE_ERRORS),
    108: ("CUDA_FM_NOT_INITIALIZED", "monitor", _FABRIC, Fault("fabric-manager.down", _INCONCLUSIVE, "untested")),
    109: ("SXID_ERROR", "isolate", _TRIAGE, SWITCH_FATAL),
    110: ("GFLOPS_THRESHOLD_VIOLATION", "triage", f"check the tolerance, then {_FIELD}", SLOW),
    111: ("NAN_VALUE", "isolate", _FIELD, WRONG_RESULT),
    112: ("FABRIC_MANAGER_TRAINING_ERROR", "config", _FABRIC, NO_FABRIC),
    113: ("BROKEN_P2P_PCIE_MEMORY_DEVICE", "isolate", _REPORT, WRONG_COPY),
    114: ("BROKEN_P2P_PCIE_WRITER_DEVICE", "isolate", _REPORT, WRONG_COPY),
    115: ("BROKEN_P2P_NVLINK_MEMORY_DEVICE", "isolate", _REPORT, WRONG_COPY),
    116: ("BROKEN_P2P_NVLINK_WRITER_DEVICE", "isolate", _REPORT, WRONG_COPY),
    117: ("TEST_SKIPPED", "config", "", SKIPPED),
    118: ("SRAM_THRESHOLD", "isolate", "check its memory", Fault("gpu.sram-threshold", _REPLACE, "event")),
    119: ("NVLINK_EFFECTIVE_BER_THRESHOLD", "isolate", _FIELD, LINK_FLOOD),
    120: ("FALLEN_OFF_BUS", "isolate", "reseat it, and check heat and power", Fault("xid.79", _REBOOT, "event")),
    121: ("NVLINK_SYMBOL_BER_THRESHOLD", "isolate", _FIELD, LINK_FLOOD),
    122: ("IMEX_UNHEALTHY", "isolate", "check IMEX's set-up", Fault("imex.not-ready", _MONITOR, overrated=True)),
    123: ("FABRIC_PROBE_STATE", "monitor", _FABRIC, NO_FABRIC),
    124: ("BINARY_PERMISSIONS", "triage", "", UNTESTED),
    125: ("GPU_RECOVERY_RESET", "reset", _RESET, RESET),
    126: ("GPU_RECOVERY_REBOOT", "isolate", "reboot", RESET),
    127: ("GPU_RECOVERY_DRAIN_P2P", "reset", "end its peer-to-peer traffic, and look again", RESET),
    128: ("GPU_RECOVERY_DRAIN_RESET", "reset", _RESET, RESET),
    129: ("NCCL_ERROR", "reset", _RESET, UNTESTED._replace(fix="run the test's nccl-tests program by hand")),
    130: ("RETEST_REQUESTED", "triage", "", UNTESTED),
    131: ("CONTAINED_ERROR", "monitor", "restart the job", Fault("xid.94", _MONITOR, "event")),
    132: ("UNCORRECTABLE_ROW_REMAP_LIMIT", "triage", _FIELD, REMAP_FAILED),
}
ERRORS = {number: Error(*row) for number, row in _ROWS.items()}

_NEWER = {1: NOTICE, 2: Fault("dcgm.isolate", _REBOOT), 6: RESET}
"""For an id that is newer than the table, by its severity: monitor, isolate, reset."""


def lookup(number: int, severity: int | None) -> Fault:
    error = ERRORS.get(number) or Error("", "", "", _NEWER.get(severity or 0, UNTESTED))
    return error.fault._replace(fix=error.fault.fix or error.advice or "read DCGM's log, and test again")
