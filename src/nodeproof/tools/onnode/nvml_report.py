"""Prints what NVML knows of each GPU, as JSON. A call that fails gives {"error": its NVML code}."""

import json
from typing import Any, Dict

import pynvml


def ask(function: str, *arguments: Any) -> Any:
    try:
        answer = getattr(pynvml, function)(*arguments)
    except pynvml.NVMLError as error:
        return {"error": error.value}
    return answer.decode(errors="replace") if isinstance(answer, bytes) else answer


def failed(answer: Any) -> bool:
    return isinstance(answer, dict) and "error" in answer


def describe(index: int) -> "Dict[str, Any]":
    handle = ask("nvmlDeviceGetHandleByIndex", index)
    if failed(handle):
        return {"index": index, "handle": handle}
    pci = ask("nvmlDeviceGetPciInfo", handle)
    processes = ask("nvmlDeviceGetComputeRunningProcesses", handle)
    return {
        "index": index,
        "name": ask("nvmlDeviceGetName", handle),
        "uuid": ask("nvmlDeviceGetUUID", handle),
        "serial": ask("nvmlDeviceGetSerial", handle),
        "pci": pci if failed(pci) else pci.busId,
        "mig": ask("nvmlDeviceGetMigMode", handle),
        "links": [ask("nvmlDeviceGetNvLinkState", handle, link) for link in range(pynvml.NVML_NVLINK_MAX_LINKS)],
        "processes": processes if failed(processes) else [[one.pid, name_of(one.pid)] for one in processes],
    }


def name_of(pid: int) -> str:
    try:
        with open("/proc/%d/comm" % pid, errors="replace") as comm:  # noqa: PTH123, UP031
            return comm.read().strip()
    except OSError:
        return ""


def main() -> None:
    report = {"nvml": ask("nvmlInit")}
    if not failed(report["nvml"]):
        count = report["count"] = ask("nvmlDeviceGetCount")
        report["driver"] = ask("nvmlSystemGetDriverVersion")
        report["gpus"] = [] if failed(count) else [describe(index) for index in range(count)]
        ask("nvmlShutdown")
    print(json.dumps(report))


if __name__ == "__main__":
    main()
