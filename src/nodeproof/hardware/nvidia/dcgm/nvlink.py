"""The figures in DCGM's NVLink incidents, which its own rules overrate (`DcgmHealthWatch.cpp`, 4.3 to 4.6)."""

import re
from dataclasses import dataclass

from nodeproof.model.verdict import Verdict

COUNTER, EFFECTIVE_BER, SYMBOL_BER = 71, 119, 121
"""DCGM's error ids."""

_MOST_BER = 1e-12
"""The limit on the effective rate in DCGM 4.6. Earlier releases fail any rate above zero."""

# dcgmi wraps a message at spaces and full stops, and drops the one at which it wraps.
_COUNT = re.compile(r"Detected(\d{1,20})([A-Za-z_]{1,60}?)NvLinkerrorsonGPU\d{1,4}'sNVLink\(shouldbe0\)")
_RATE = re.compile(r"Detected(effective|symbol)BER(\d)\.?(\d\de[+-]\d{1,3})exceeds")


@dataclass(frozen=True)
class Figure:
    code: int
    name: str
    value: float

    def verdict(self, most_errors: int | None) -> Verdict:
        """The same as the counter gets when it is read through NVML, but for a flood of errors."""
        if self.code != COUNTER:
            return Verdict.REPLACE if self.value > _MOST_BER else Verdict.MONITOR
        many = most_errors is not None and self.value > most_errors
        # A name in words is a total since the driver was loaded. A field's tag is a rise within a minute.
        if self.name.endswith("counter"):
            return Verdict.MONITOR if many or "recovery" in self.name else Verdict.HEALTHY
        if many:
            return Verdict.REPLACE
        return Verdict.REBOOT if "recovery_error" in self.name else Verdict.MONITOR


def figures(squashed: str) -> list[Figure]:
    """Those in a message that has lost its white space."""
    counts = [Figure(COUNTER, name, int(count)) for count, name in _COUNT.findall(squashed)]
    rates = [
        Figure(EFFECTIVE_BER if name == "effective" else SYMBOL_BER, name, float(f"{whole}.{rest}"))
        for name, whole, rest in _RATE.findall(squashed)
    ]
    return counts + rates
