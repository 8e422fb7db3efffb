"""The kernel's reports of disks and of the file systems on them."""

import re

from nodeproof.tools.kernel.events import Event, Events
from nodeproof.tools.kernel.log import KernelLog

STALLED = "the controller timed out or was reset"
DEAD = "the kernel gave up on the controller"
BAD_MEDIUM = "the drive could not read or write its medium"
IO_ERROR = "I/O error"
LEFT_ARRAY = "the disk failed out of its RAID array"

DAMAGED = "the file system reported an error"
STOPPED = "the file system shut down or went read-only after an error"

# Images, memory, removable media and network volumes, whose errors say nothing of this machine's disks.
_NOT_A_DISK = re.compile(r"(?:loop|sr|fd|nbd|rbd|zram|ram|drbd)\d")
_CONTROLLER = re.compile(r"nvme (nvme\d+): (.*)")
_DEAD = re.compile(r"Disabling device after reset failure|Removing after probe failure|Device not ready; aborting")
_STALLED = re.compile(r"\btimeout, (?:aborting|reset controller|disable controller|completion)|controller is down")
_BLOCK = re.compile(r"(critical medium|critical target|I/O|timeout) error(?:,| on) dev(?:ice)? ([\w-]+)")
_NO_PATH = re.compile(r"block (nvme\w+): no available path - failing I/O")
_ARRAY = re.compile(r"md/raid\w*:\w+: Disk failure on ([\w-]+)")

_FILE_SYSTEM = re.compile(r"(?:EXT[234]-fs|XFS|BTRFS|F2FS-fs):? ?(\w+)? \((?:device )?([\w-]+)[^)]{0,40}\):? ?(.*)")
_STOPPED = re.compile(r"Remounting filesystem read-only|Shutting down filesystem|has been shut down|forced readonly")
_DAMAGED = re.compile(r"[Cc]orruption|I/O error|CRC error|Internal error")
_MOUNTED = re.compile(r"mounted filesystem|[Uu]nmounting [Ff]ilesystem|Ending clean mount|Ending recovery")


def _drive(device: str) -> str:
    """An NVMe namespace or partition goes by its controller's name."""
    return match[0] if (match := re.match(r"nvme\d+", device)) else device


def disk_errors(log: KernelLog) -> list[Event]:
    events = Events()
    for entry in log.messages:
        text = entry.text
        if "nvme" in text and (controller := _CONTROLLER.search(text)):
            if _DEAD.search(controller[2]):
                events.add(DEAD, controller[1], entry)
            elif _STALLED.search(controller[2]):
                events.add(STALLED, controller[1], entry)
            elif "default/read/poll queues" in controller[2]:
                events.recover([DEAD], controller[1], "the controller has since come back")
        elif " error" in text and (block := _BLOCK.search(text)):
            if not _NOT_A_DISK.match(block[2]):
                # A SCSI disk may be a volume on the network, or a management controller's virtual drive.
                own_medium = block[1] == "critical medium" and block[2].startswith("nvme")
                events.add(BAD_MEDIUM if own_medium else IO_ERROR, _drive(block[2]), entry)
        elif path := _NO_PATH.search(text):
            events.add(IO_ERROR, _drive(path[1]), entry)
        elif array := _ARRAY.search(text):
            events.add(LEFT_ARRAY, _drive(array[1]), entry)
    return events.all()


def file_system_errors(log: KernelLog) -> list[Event]:
    events = Events()
    for entry in log.messages:
        if not ("-fs" in entry.text or "FS" in entry.text) or not (match := _FILE_SYSTEM.search(entry.text)):
            continue
        level, device, said = match.groups()
        if _NOT_A_DISK.match(device) or "User initiated" in said:
            continue
        if _STOPPED.search(said):
            events.add(STOPPED, device, entry)
        elif level in ("error", "critical") or _DAMAGED.search(said):
            events.add(DAMAGED, device, entry)
        elif _MOUNTED.search(said):
            events.recover([STOPPED], device, "it has since been unmounted or mounted anew")
    return events.all()
