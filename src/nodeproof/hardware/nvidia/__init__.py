"""NVIDIA GPUs as their driver reports them. DCGM's probes are in `nodeproof.hardware.nvidia.dcgm`."""

from nodeproof.hardware.nvidia.facts import Gpu, Gpus, Topic
from nodeproof.hardware.nvidia.imex import IMEX, Imex
from nodeproof.hardware.nvidia.query import GPUS

__all__ = ["GPUS", "IMEX", "Gpu", "Gpus", "Imex", "Topic"]
