"""Trainium and Inferentia."""

from nodeproof.hardware.neuron.codes import ErrorCount, RuntimeFault
from nodeproof.hardware.neuron.inventory import INVENTORY, Inventory
from nodeproof.hardware.neuron.local_nccom import LOCAL_NCCOM, LocalRun
from nodeproof.hardware.neuron.monitor import MONITOR, Reports
from nodeproof.hardware.neuron.sysfs import COUNTERS, Counters
from nodeproof.hardware.neuron.training import TRAINING, Training

__all__ = [
    "COUNTERS",
    "INVENTORY",
    "LOCAL_NCCOM",
    "MONITOR",
    "TRAINING",
    "Counters",
    "ErrorCount",
    "Inventory",
    "LocalRun",
    "Reports",
    "RuntimeFault",
    "Training",
]
