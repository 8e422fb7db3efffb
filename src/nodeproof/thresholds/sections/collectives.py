"""Collectives within and between nodes."""

from msgspec import Struct


class Nccl(Struct, frozen=True):
    pass


class Nccom(Struct, frozen=True):
    pass
