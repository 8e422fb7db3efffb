"""Prints what NVML knows of each GPU, as JSON. A call that fails gives {"error": its NVML code}.

It exits with 1 if there is no NVML library, so that nvidia-smi is tried.
"""

import contextlib
import ctypes
import json
import sys
from pathlib import Path
from typing import Any, Dict, List

import pynvml

NOT_SUPPORTED, NO_LIBRARY, NO_FUNCTION, OTHER_VERSION = 3, 12, 13, 25
ABSENT = [{"error": code} for code in (2, NOT_SUPPORTED, NO_FUNCTION, OTHER_VERSION)]

# Each is the name of a function of pynvml, without `nvmlDeviceGet`, and its arguments after the handle.
CALLS: Dict[str, Any] = {
    "name": ("Name",),
    "uuid": ("UUID",),
    "minor": ("MinorNumber",),
    "serial": ("Serial",),
    "vbios": ("VbiosVersion",),
    "persistence": ("PersistenceMode",),
    "mig": ("MigMode",),
    "ecc": ("EccMode",),
    "corrected": ("TotalEccErrors", 0, 0),
    "uncorrected": ("TotalEccErrors", 1, 0),
    "lifetime_uncorrected": ("TotalEccErrors", 1, 1),
    "remapped_rows": ("RemappedRows",),
    "repair": ("RepairStatus",),
    "retired_single": ("RetiredPages", 0),
    "retired_double": ("RetiredPages", 1),
    "retirement_pending": ("RetiredPagesPendingStatus",),
    "temperature": ("Temperature", 0),
    "temperature_limit": ("TemperatureThreshold", 3),
    "temperature_margin": ("MarginTemperature",),
    "memory_temperature_limit": ("TemperatureThreshold", 2),
    "generation": ("CurrPcieLinkGeneration",),
    "max_generation": ("MaxPcieLinkGeneration",),
    "width": ("CurrPcieLinkWidth",),
    "max_width": ("MaxPcieLinkWidth",),
    "replays": ("PcieReplayCounter",),
}

# The NVML_FI_DEV_ ids of nvml.h. An older pynvml has no names for some.
FIELDS = {
    "memory_temperature": 82,
    "link_speed": 90,
    "reset_required": 226,
    "recovery_action": 230,
    "sw_thermal_ns": 269,
    "hw_thermal_ns": 270,
    "power_brake_ns": 271,
}
LINK_FIELDS = {
    "speed": 164,
    "Replay": 161,
    "Recovery": 162,
    "CRC": 163,
    "Local link integrity": 211,
    "Link recovery successful events": 213,
    "Link recovery failed events": 214,
    "Effective": 219,
    "Symbol": 221,
}
LINK_STATE = 165
OLD_LINK_COUNTERS = {"Replay": 0, "Recovery": 1, "CRC": 2}
VALUE_MEMBERS = dict(enumerate(["dVal", "uiVal", "ulVal", "ullVal", "sllVal", "siVal", "usVal"]))


def ask(function: str, *arguments: Any) -> Any:
    if not hasattr(pynvml, function):
        return {"error": NO_FUNCTION}
    try:
        answer = getattr(pynvml, function)(*arguments)
    except pynvml.NVMLError as error:
        return {"error": error.value}
    return answer.decode(errors="replace") if isinstance(answer, bytes) else answer


def failed(answer: Any) -> bool:
    return isinstance(answer, dict) and "error" in answer


def first(*answers: Any) -> Any:
    """The first answer that the driver has. The newest way to ask comes first."""
    return next((answer for answer in answers if answer not in ABSENT), answers[-1])


def filled(function: str, handle: Any, structure: str, *members: str) -> Any:
    """Some members of a structure that the caller provides and NVML fills."""
    if not hasattr(pynvml, structure):
        return {"error": NO_FUNCTION}
    result = getattr(pynvml, structure)()
    answer = ask(function, handle, ctypes.byref(result))
    return answer if failed(answer) else [getattr(result, member) for member in members]


def fields(handle: Any, ids: Dict[Any, Any]) -> Dict[Any, Any]:
    answers = ask("nvmlDeviceGetFieldValues", handle, list(ids.values()))
    if failed(answers):
        return dict.fromkeys(ids, answers)
    return {name: value_of(answers[position]) for position, name in enumerate(ids)}


def value_of(field: Any) -> Any:
    if field.nvmlReturn:
        return {"error": field.nvmlReturn}
    return getattr(field.value, VALUE_MEMBERS.get(field.valueType, ""), {"error": NOT_SUPPORTED})


def links(handle: Any) -> List[Dict[str, Any]]:
    found = []
    states = fields(handle, {link: (LINK_STATE, link) for link in range(pynvml.NVML_NVLINK_MAX_LINKS)})
    for link, field in states.items():
        state = ask("nvmlDeviceGetNvLinkState", handle, link)
        if state in ABSENT:
            continue
        # Only the field tells a link that sleeps to save power (2) from one that is down.
        entry = {"link": link, "state": 1 if field == 2 else state}
        if entry["state"] == 1:
            entry.update(fields(handle, {name: (field_id, link) for name, field_id in LINK_FIELDS.items()}))
            for name, counter in OLD_LINK_COUNTERS.items():
                if failed(entry[name]):
                    entry[name] = ask("nvmlDeviceGetNvLinkErrorCounter", handle, link, counter)
        found.append({name: answer for name, answer in entry.items() if answer not in ABSENT})
    return found


def fabric(handle: Any) -> Any:
    members = ("state", "status", "healthMask", "healthSummary")
    return first(
        filled("nvmlDeviceGetGpuFabricInfoV", handle, "c_nvmlGpuFabricInfo_v3_t", *members),
        filled("nvmlDeviceGetGpuFabricInfoV", handle, "c_nvmlGpuFabricInfoV_t", *members[:3]),
        filled("nvmlDeviceGetGpuFabricInfo", handle, "c_nvmlGpuFabricInfo_t", *members[:2]),
    )


def unrepairable(handle: Any) -> Any:
    """pynvml's structure has a version before the flag, and nvml.h's has the flag alone. This suits either."""
    words = (ctypes.c_uint * 2)(0x1000008, 0)
    try:
        code = pynvml._nvmlGetFunctionPointer("nvmlDeviceGetUnrepairableMemoryFlag_v1")(handle, words)
    except pynvml.NVMLError as error:
        code = error.value
    return {"error": code} if code else 1 in list(words)


def processes(handle: Any) -> Any:
    running = ask("nvmlDeviceGetComputeRunningProcesses_v3", handle)
    if running in ABSENT:
        running = ask("nvmlDeviceGetComputeRunningProcesses_v2", handle)
    return running if failed(running) else [[one.pid, name_of(one.pid)] for one in running]


def name_of(pid: int) -> str:
    try:
        return Path("/proc", str(pid), "comm").read_text(errors="replace").strip()
    except OSError:
        return ""


def describe(index: int) -> Dict[str, Any]:
    handle = ask("nvmlDeviceGetHandleByIndex", index)
    if failed(handle):
        return {"index": index, "handle": handle}
    if "processes" in sys.argv:
        entry = {"index": index, "uuid": ask("nvmlDeviceGetUUID", handle), "processes": processes(handle), "links": []}
        return {name: answer for name, answer in entry.items() if answer not in ABSENT}
    entry = {name: ask("nvmlDeviceGet" + call[0], handle, *call[1:]) for name, call in CALLS.items()}
    entry.update(fields(handle, FIELDS))
    pci = ask("nvmlDeviceGetPciInfo", handle)
    thermal = ask("nvmlDeviceGetViolationStatus", handle, 1)
    entry.update(
        index=index,
        pci=pci if failed(pci) else pci.busId,
        inforom=ask("nvmlDeviceValidateInforom", handle),
        sram=filled("nvmlDeviceGetSramEccErrorStatus", handle, "c_nvmlEccSramErrorStatus_v1_t", "bThresholdExceeded"),
        clock_events=first(
            ask("nvmlDeviceGetCurrentClocksEventReasons", handle),
            ask("nvmlDeviceGetCurrentClocksThrottleReasons", handle),
        ),
        sw_thermal_ns=first(entry["sw_thermal_ns"], thermal if failed(thermal) else thermal.violationTime),
        unrepairable=unrepairable(handle),
        links=links(handle),
        fabric=fabric(handle),
        processes=processes(handle),
    )
    return {name: answer for name, answer in entry.items() if answer not in ABSENT}


def main() -> None:
    # By this name a later run finds the process, should it hang in the driver.
    with contextlib.suppress(OSError):
        Path("/proc/self/comm").write_text("nodeproof-nvml")
    report = {"nvml": ask("nvmlInit")}
    if not failed(report["nvml"]):
        count = report["count"] = ask("nvmlDeviceGetCount")
        report["driver"] = ask("nvmlSystemGetDriverVersion")
        report["gpus"] = [] if failed(count) else [describe(index) for index in range(count)]
        ask("nvmlShutdown")
    print(json.dumps(report))
    sys.exit(report["nvml"] == {"error": NO_LIBRARY})


if __name__ == "__main__":
    main()
