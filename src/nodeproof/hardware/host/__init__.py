"""The machine around the accelerators: its disks, software, settings, BMC and load."""

from nodeproof.hardware.host.disks import DISKS, FileSystem
from nodeproof.hardware.host.ec2 import EC2_STATUS, Ec2Status
from nodeproof.hardware.host.identity import UPTIME
from nodeproof.hardware.host.load import HOST_LOAD, HostLoad
from nodeproof.hardware.host.stress_ng import STRESS, StressRun
from nodeproof.hardware.host.versions import VERSIONS, Versions

__all__ = [
    "DISKS",
    "EC2_STATUS",
    "HOST_LOAD",
    "STRESS",
    "UPTIME",
    "VERSIONS",
    "Ec2Status",
    "FileSystem",
    "HostLoad",
    "StressRun",
    "Versions",
]
