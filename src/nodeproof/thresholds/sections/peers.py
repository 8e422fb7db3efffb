"""Comparison with like nodes."""

from msgspec import Struct


class Peers(Struct, frozen=True):
    pass
