"""The kernel log."""

from datetime import datetime
from typing import Annotated

from msgspec import Meta, Struct

from nodeproof.model.verdict import Verdict
from nodeproof.thresholds.figure import figure, setting

_ByCode = dict[Annotated[str, Meta(pattern=r"^[1-9][0-9]*$")], Verdict]


class Kernel(Struct, frozen=True):
    acknowledged: (
        Annotated[
            datetime, setting("Events up to this time are dealt with, and do not count. UTC unless it has a zone")
        ]
        | None
    ) = None
    xid: Annotated[_ByCode, setting("Verdicts by Xid code, in place of the built-in ones")] = {}
    sxid: Annotated[_ByCode, setting("Verdicts by SXid code, in place of the built-in ones")] = {}
    quiet: Annotated[float, figure("h", "How old an Xid must be before the driver's state can prove recovery")] = 0
