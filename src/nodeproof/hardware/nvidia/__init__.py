"""NVIDIA GPUs as their driver reports them."""

from nodeproof.hardware.nvidia.facts import Gpu, Gpus
from nodeproof.hardware.nvidia.query import GPUS

__all__ = ["GPUS", "Gpu", "Gpus"]
