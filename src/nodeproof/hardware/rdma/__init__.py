"""EFA, InfiniBand and RoCE."""

from nodeproof.hardware.rdma.facts import Port, Ports
from nodeproof.hardware.rdma.libfabric import FI_INFO, PINGPONG, Ping, Pings, Providers
from nodeproof.hardware.rdma.perftest import EFA_SPEEDS, IB_SPEEDS, Speed, Speeds
from nodeproof.hardware.rdma.rails import rails_of
from nodeproof.hardware.rdma.sysfs import PORTS

__all__ = [
    "EFA_SPEEDS",
    "FI_INFO",
    "IB_SPEEDS",
    "PINGPONG",
    "PORTS",
    "Ping",
    "Pings",
    "Port",
    "Ports",
    "Providers",
    "Speed",
    "Speeds",
    "rails_of",
]
