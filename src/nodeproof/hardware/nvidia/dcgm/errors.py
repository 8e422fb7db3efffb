"""DCGM's error ids (`dcgm_errors.h`, 4.6.0), and what each says of the node.

The verdict follows the id, not DCGM's severity or exit status: those differ between releases, and "isolate" also
covers a bad library and, up to 3.1, persistence mode.
"""

import re
from dataclasses import dataclass

from nodeproof.hardware.nvidia.dcgm import nvlink
from nodeproof.model.verdict import Verdict

NVLINK_DOWN = 14
XID = 101

_IDS = {
    Verdict.REPLACE: (
        *(7, 8, 52, 58, 79, 80, 111, 118),  # memory that is wrong or worn out
        *(13, 15, 70, 71, 88, 109, 119, 121),  # NVLink and NVSwitch errors
        *(3, 86, 87, 113, 114, 115, 116),  # PCIe replay rate, broken peer-to-peer copies
        95,  # the extended utility diagnostic
    ),
    Verdict.REBOOT: (
        *(4, 57, 81, 103, 106),  # double-bit and uncontained ECC errors
        *(6, 83, 84, 85),  # a retirement or remapping that waits for a reset
        *(98, 104, 107, NVLINK_DOWN, 99, 100),  # links that may train again
        *(120, 125, 126, 127, 128, 129),  # off the bus, or the driver asks for recovery
    ),
    Verdict.MONITOR: (
        *(5, 9, 102, 105, 131, 132),  # corrected or contained errors, InfoROM
        *(10, 11, 40, 41, 42, 43),  # heat and throttling
        *(30, 31, 45, 50, 62, 63, 110),  # too slow
        *(16, 17, 29, 69, XID),  # NVSwitch notices, persistence mode
    ),
    # Reaching the power cap is what load does. The rest announce a skipped test, which is judged as such.
    Verdict.HEALTHY: (12, 48, 55, 60, 68, 78, 117),
}
_VERDICTS = {code: verdict for verdict, codes in _IDS.items() for code in codes}
_NEWEST = 132
"""Any other id up to this one is about software, a setting, or a test that could not run."""
_NEWER = {1: Verdict.MONITOR, 2: Verdict.REBOOT, 6: Verdict.REBOOT}
"""By severity: monitor, isolate, reset."""
_VAGUE = {0, 1, 2, 19, 33, 34, 35, 36, 37, 38, 39, 44, 51, 64, 65}
"""Ids whose text names the field or the failed call."""

# Health reports, tables and releases before 3.3 print no id. They wrap text anywhere, so spaces are ignored.
_WORDING = {
    3: r"PCIe replays per minute",
    4: r"volatile double-bit ECC error",
    5: r"single-bit ECC error\(s\) detected",
    6: r"pending retired page",
    7: r"or more retired pages",
    8: r"retired pages due to DBEs",
    9: r"corrupt InfoROM",
    10: r"due to thermal violation",
    11: r"Cannot reliably read the power",
    12: r"due to power violation",
    13: r"NVLink which exceeds threshold",
    NVLINK_DOWN: r"NvLink link \d+ is currently down",
    15: r"Detected fatal errors on NvSwitch",
    16: r"nonfatal errors on NvSwitch",
    17: r"NvLink port \d+ is currently down",
    25: r"processes with graphics contexts",
    29: r"Persistence mode for GPU \d+ is",
    30: r"did not exceed minimum required bandwidth",
    31: r"exceeded maximum allowed latency",
    40: r"thermal violations totaling | Detected [\d.]{1,30} thermal_violation",
    42: r"exceeded user-specified maximum allowed temperature",
    43: r"Clocks are being throttled | Clocks event for GPU",
    45: r"running at PCI link generation",
    46: r"running at PCI link width",
    48: r"test is skipped",
    50: r"did not reach desired stress level",
    52: r"faulty memory elements",
    55: r"because ECC is not enabled",
    56: r"Couldn't allocate at least",
    57: r"indicated that a double-bit ECC error | uncorrectable ECC error encountered",
    58: r"memory mismatch was detected",
    60: r"ECC Memory is not turned on",
    62: r"only achieved a memory bandwidth",
    63: r"did not reach desired power minimum",
    68: r"without 2 or more gpus",
    69: r"only return up to four errors",
    70: r"NvLink errors found occur+ing per second",
    71: r"NVLink \(should be 0\) | Detected \d+ nvlink_(?:replay|recovery)_error",
    78: r"does not support the L1 cache test",
    79: r"miscompare failure in the L1 cache",
    80: r"row remapping failed | Detected \d+ row_remap_failure",
    81: r"had an uncontained error",
    83: r"Pending page retirements together with a DBE",
    84: r"rows were remapped",
    85: r"row remappings are pending | Detected \d+ (?:row_remap_pending|pending_remapped_rows)",
    86: r"was unsuccessfully written to",
    87: r"unsuccessfully wrote data",
    88: r"NvLink \d+ is down",
    98: r"host-side PCIe replay violation",
    99: r"NvLinks are up out of the expected",
    102: r"Detected \d+ ecc_sbe_volatile",
    103: r"Detected \d+ ecc_dbe_volatile",
    104: r"Detected \d+ pcie_replay_counter",
    109: r"fatal NvSwitch SXID",
    110: r"for GPU \d+ which is below the threshold",
    111: r"NaN-value memory elements",
    112: r"Fabric Manager \(Cluster UUID",
    117: r"was skipped",
    118: r"SRAM Threshold Count exceeded",
    119: r"Detected effective BER",
    120: r"fallen off the bus",
    121: r"Detected symbol BER",
    122: r"IMEX (?:domain|daemon) status",
    123: r"Fabric State is",
    125: r"requires a reset to recover",
    126: r"left the OS in an inconsistent state",
    127: r"peer-to-peer traffic to be quiesced",
    128: r"operating at reduced capacity",
    129: r"Detected NCCL error",
    131: r"had a contained error",
    132: r"exceeded uncorrectable row remap limit",
}
_PATTERNS = {code: re.compile(wording, re.VERBOSE | re.IGNORECASE) for code, wording in _WORDING.items()}
_XIDS = re.compile(r"Detected (?: XID (\d{1,4}) for | (\d{1,4}) xid_errors )", re.VERBOSE | re.IGNORECASE)


@dataclass(frozen=True)
class Problem:
    """One message of DCGM's. That of a health watch may join several errors."""

    text: str
    entity: str = ""
    """Such as `GPU 3`."""
    printed_id: int | None = None
    severity: int | None = None

    @property
    def _squashed(self) -> str:
        return "".join(self.text[:20_000].split())

    @property
    def ids(self) -> list[int]:
        """The printed id, or else those that the wording shows. Xids are apart."""
        if self.printed_id is not None and self.printed_id not in _VAGUE:
            return [] if self.printed_id == XID and self.xids else [self.printed_id]
        text = self._squashed
        return [code for code, pattern in _PATTERNS.items() if pattern.search(text)]

    @property
    def xids(self) -> list[int]:
        return sorted({int(new or old) for new, old in _XIDS.findall(self._squashed)})

    @property
    def links_down(self) -> int:
        return len(set(_PATTERNS[NVLINK_DOWN].findall(self._squashed)))

    @property
    def link_figures(self) -> list[nvlink.Figure]:
        return nvlink.figures(self._squashed)

    @property
    def overrated(self) -> bool:
        """It holds only things that DCGM calls a failure however mild they are."""
        figures = self.link_figures
        return bool(self.xids or self.links_down or (figures and len(figures) == self._squashed.count("Detected")))

    def verdict_of(self, code: int, most_link_errors: int | None) -> Verdict:
        if weighed := [figure.verdict(most_link_errors) for figure in self.link_figures if figure.code == code]:
            return max(weighed)
        if code > _NEWEST:
            return _NEWER.get(self.severity or 0, Verdict.INCONCLUSIVE)
        return _VERDICTS.get(code, Verdict.INCONCLUSIVE)


def gpu_named_in(text: str) -> str:
    match = re.search(r"\bGPU (\d{1,2})\b", text)
    return f"GPU {match[1]}" if match else ""
