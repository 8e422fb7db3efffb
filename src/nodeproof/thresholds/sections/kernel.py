"""The kernel log."""

from msgspec import Struct


class Kernel(Struct, frozen=True):
    pass
