"""NVIDIA's Data Center GPU Manager."""

from msgspec import Struct


class Dcgm(Struct, frozen=True):
    pass
