"""The kernel's own failures: panics, oopses, stuck CPUs and hung tasks, and the driver that each was in."""

import re
from typing import NamedTuple

from nodeproof.hardware.kernel import keywords
from nodeproof.hardware.kernel.boot import KernelLog
from nodeproof.hardware.kernel.events import Event, Events, Kind
from nodeproof.hardware.kernel.lines import Entry
from nodeproof.model.verdict import Verdict

_RESTART = "restart the node, and test it again"
PANIC = Kind("kernel.panic", Verdict.INCONCLUSIVE, "kernel panic", _RESTART)
LOCKUP = Kind("kernel.lockup", Verdict.MONITOR, "a CPU was stuck in the kernel")
OOPS = Kind("kernel.oops", Verdict.MONITOR, "the kernel hit a bug, and went on")
DAMAGED = Kind("kernel.damaged", Verdict.INCONCLUSIVE, "the kernel says that it needs a reboot", _RESTART)
DRIVER_OOPS = Kind("driver.oops", Verdict.INCONCLUSIVE, "the kernel crashed inside a device's driver", _RESTART)
DRIVER_HUNG = Kind("driver.task-hung", Verdict.INCONCLUSIVE, "a task hung inside a device's driver", _RESTART)
DRIVER_WARNING = Kind("driver.warning", Verdict.MONITOR, "a device's driver failed one of its own checks")

_HUNG = re.compile(r"task (.{1,40}?):\d+ blocked for more than")
_OOPS = re.compile(
    r"BUG: (?:kernel NULL|unable to handle|Bad page)|kernel BUG at|\bOops[: ]|^general protection fault[:,]"
)
_DRIVER = r"nvidia\w*|amdgpu|habanalabs|neuron|mlx5_\w+"
# A frame with a question mark is only left over on the stack.
_FRAME = re.compile(rf"(\? )?[\w.]+\+0x\w+/0x\w+ \[({_DRIVER})[] ]")
_NVIDIA_TASKS = ("nvidia-smi", "nvidia-modeset", "nvidia-persist")
_ONE_REPORT = 5
"""Seconds in which the kernel prints all the lines of a report."""


class _Report(NamedTuple):
    """One whose stack has not yet shown a driver."""

    start: Entry
    in_driver: Kind
    elsewhere: Kind | None
    task: str = ""


def find(log: KernelLog) -> list[Event]:
    events = Events()
    report: _Report | None = None

    def close(frame: Entry | None = None, driver: str = "") -> None:
        nonlocal report
        if report and (driver := driver or ("nvidia" if report.task.startswith(_NVIDIA_TASKS) else "")):
            detail = f"{report.task} in {driver}" if report.task else driver
            event = events.add(report.in_driver, None, report.start, detail=detail)
            if frame and frame is not report.start:
                event.entries.append(frame)
        elif report and report.elsewhere:
            events.add(report.elsewhere, None, report.start)
        report = None

    reported: Entry | None = None
    for entry in log.messages(keywords.CRASHES):
        text = entry.text
        if report and not _soon_after(report.start, entry):
            close()
        if "Kernel panic - not syncing" in text:
            events.add(PANIC, None, entry)
        elif "reboot is needed" in text:
            events.add(DAMAGED, None, entry)
        elif any(words in text for words in ("soft lockup - CPU", "hard LOCKUP", "detected stall")):
            close()
            events.add(LOCKUP, None, entry)
        elif "</TASK>" in text or "end trace" in text:
            close()
            reported = None
        elif "blocked for" in text and (hung := _HUNG.search(text)):
            close()
            report = _Report(entry, DRIVER_HUNG, None, hung[1])
        elif "WARNING: CPU" in text:
            close()
            # Its first line names the function that warned. The callers are not at fault.
            if frame := _FRAME.search(text):
                events.add(DRIVER_WARNING, None, entry, detail=frame[2])
        elif _OOPS.search(text):
            # One oops has several such lines.
            if not (reported and _soon_after(reported, entry)):
                close()
                report, reported = _Report(entry, DRIVER_OOPS, OOPS), entry
        elif report and "+0x" in text and (frame := _FRAME.search(text)) and not frame[1]:
            close(entry, frame[2])
    close()
    for event in events.all():
        if event.kind == DRIVER_HUNG and _ended(event, log):
            event.recovered = "the kernel has not reported it since"
    return events.all()


def _ended(hang: Event, log: KernelLog) -> bool:
    """The kernel reports a hung task every two minutes, but only ten times in a boot."""
    reports = sum(entry.repeats for entry in log.messages(keywords.CRASHES) if "blocked for more" in entry.text)
    return log.whole and reports < 10 and (log.age(hang.entries.last) or 0) > 3600


def _soon_after(start: Entry, entry: Entry) -> bool:
    return start.time is None or entry.time is None or entry.time - start.time <= _ONE_REPORT
