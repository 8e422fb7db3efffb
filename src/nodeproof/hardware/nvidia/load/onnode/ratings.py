"""What NVML knows of the GPUs under test. The test runs without it, but then has no floors and no serial numbers."""

import contextlib
from typing import Any, Dict, List

import pynvml


def ask(function: str, *arguments: Any) -> Any:
    """None if the driver has no answer."""
    with contextlib.suppress(pynvml.NVMLError):
        answer = getattr(pynvml, function)(*arguments)
        return answer.decode(errors="replace") if isinstance(answer, bytes) else answer
    return None


def describe_all() -> List[Dict[str, Any]]:
    ask("nvmlInit")
    handles = [ask("nvmlDeviceGetHandleByIndex", index) for index in range(ask("nvmlDeviceGetCount") or 0)]
    return [_describe(index, handle) for index, handle in enumerate(handles) if handle]


def _describe(index: int, handle: Any) -> Dict[str, Any]:
    pci = ask("nvmlDeviceGetPciInfo", handle)
    known = {
        "index": index,
        "uuid": ask("nvmlDeviceGetUUID", handle),
        "pci": pci and pci.busId,
        "name": ask("nvmlDeviceGetName", handle),
        "serial": ask("nvmlDeviceGetSerial", handle),
        "mig": bool((ask("nvmlDeviceGetMigMode", handle) or [0])[0]),
        "memory_mhz": ask("nvmlDeviceGetMaxClockInfo", handle, pynvml.NVML_CLOCK_MEM),
        "memory_bus_bits": ask("nvmlDeviceGetMemoryBusWidth", handle),
        "pcie_generation": ask("nvmlDeviceGetMaxPcieLinkGeneration", handle),
        "pcie_width": ask("nvmlDeviceGetMaxPcieLinkWidth", handle),
        "power_limit_mw": ask("nvmlDeviceGetEnforcedPowerLimit", handle),
    }
    return {name: value for name, value in known.items() if value is not None}


class PowerMeter:
    def __init__(self, uuid: str) -> None:
        ask("nvmlInit")
        handles = [ask("nvmlDeviceGetHandleByIndex", index) for index in range(ask("nvmlDeviceGetCount") or 0)]
        self._handle = next((one for one in handles if one and ask("nvmlDeviceGetUUID", one) == uuid), None)
        self.watts: List[float] = []

    def read(self) -> None:
        """After the A100, the driver gives the average of the last second."""
        milliwatts = ask("nvmlDeviceGetPowerUsage", self._handle) if self._handle else None
        if milliwatts:
            self.watts.append(milliwatts / 1000)
