"""Asks the NVIDIA driver about every GPU."""

import json
from typing import Any

from nodeproof.model.command import Command, Result
from nodeproof.model.errors import Untested
from nodeproof.tools import python
from nodeproof.tools.base import Host, Tool, completed, unreadable
from nodeproof.tools.nvidia.facts import Gpu, Gpus, pci_address

_CANNOT_ASK = {
    4: "this user may not use the GPUs",
    9: "the NVIDIA driver is not loaded",
    12: "libnvidia-ml.so.1 was not found: install the NVIDIA driver",
    17: "the operating system blocks access to the GPUs",
    18: "the NVIDIA driver and its library differ in version: reload the driver",
}
_LOST = {15: "GPU is lost", 16: "GPU requires reset", 999: "Unknown Error"}


def _command(host: Host) -> Command:
    return Command(
        script=python.PYTHON.require(host) + python.RUN,
        stdin=python.bundle("nvml_report", "pynvml"),
        device="NVIDIA",
        needs=(python.PYTHON.need(host),),
    )


def _error(answer: Any) -> int:
    return int(answer["error"]) if isinstance(answer, dict) else 0


def _gpu(entry: dict[str, Any]) -> Gpu:
    if code := _error(entry.get("handle")):
        if code not in _LOST:
            raise Untested(f"GPU {entry['index']}: {_CANNOT_ASK.get(code, f'NVML error {code}')}")
        return Gpu(entry["index"], lost=_LOST[code])
    known = {name: value for name, value in entry.items() if not _error(value)}
    links = {link: bool(state) for link, state in enumerate(entry["links"]) if not _error(state)}
    return Gpu(
        entry["index"],
        name=known.get("name", ""),
        pci=pci_address(known.get("pci", "")),
        uuid=known.get("uuid", ""),
        serial=known.get("serial", ""),
        mig=bool(known["mig"][0]) if "mig" in known else None,
        links=links or None,
        processes=[(pid, name) for pid, name in known.get("processes", [])],
    )


def parse(result: Result) -> Gpus:
    try:
        report = json.loads(completed(result).stdout)
    except ValueError:
        raise unreadable("NVML", result) from None
    if code := _error(report["nvml"]) or _error(report["count"]):
        raise Untested(_CANNOT_ASK.get(code, f"NVML could not start: error {code}"))
    return Gpus("" if _error(report["driver"]) else report["driver"], [_gpu(entry) for entry in report["gpus"]])


GPUS = Tool("nvml", _command, parse)
