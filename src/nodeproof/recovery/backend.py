"""What recovery needs of a platform. A back end decides nothing: the state machine does, alike for all of them."""

from collections.abc import Mapping, Sequence
from typing import Literal, Protocol

from msgspec import Struct

Action = Literal["reboot", "replace"]


class Mark(Struct, frozen=True, kw_only=True):
    """Our claim on a node. The platform stores it, so every machine sees it."""

    action: Action
    time: float
    """When the node was first marked for this fault, in seconds since the epoch."""
    reason: str = ""
    """One line, for people. A platform may cut it short."""
    part: str = ""
    """The component at fault, such as `GPU 3`. Empty for the node as a whole."""
    note: str = ""
    """How far recovery has got: at most 200 of `A-Za-z0-9_.:+-`. A back end stores it and gives it back exactly,
    since it is what stops a second repair when the journal is lost."""


class Member(Struct, frozen=True, kw_only=True):
    """A node as its platform sees it."""

    name: str
    """What the platform's own commands call it."""
    aliases: tuple[str, ...] = ()
    """Host names and addresses by which a run may know it."""
    instance_id: str = ""
    boot_id: str = ""
    protected: str = ""
    """Why it must never be recovered, such as that it is a controller or login node."""
    held: str = ""
    """Why somebody else has taken it out of service, in their words. Such a node is left alone."""
    mark: Mark | None = None
    repairing: bool = False
    """The platform has a reboot or a replacement of it under way."""
    at_rest: bool = False
    """The platform vouches that no request to repair it is pending. One that only queues requests never can."""
    vacant: bool = False
    """Its machine has been given up and none will come in its place unasked, so there is nothing to check again."""


class Survey(Struct, frozen=True):
    members: tuple[Member, ...]
    """The whole fleet, whether in service or not."""
    marked: Mapping[str, float] = {}
    """When we last marked each node, for the breaker. Where the platform lets us keep that, it includes nodes that
    have since been restored or replaced."""


class Backend(Protocol):
    """Every method may raise `ServiceError`, and has a deadline. All but `repair` are harmless to repeat."""

    name: str

    def survey(self) -> Survey:
        """Only reads."""

    def mark(self, member: Member, mark: Mark, *, drain_by: float | None) -> None:
        """Keep new work off the node, and leave running work alone. Called again to escalate, and as a heartbeat.

        `drain_by` is when the work must have left. None means that no repair will follow from us.
        """

    def drain(self, member: Member) -> str:
        """Ask the node's work to leave, without waiting. Gives what still holds it, or nothing once it is empty."""

    def repair(self, members: Sequence[Member], action: Action) -> Mapping[str, str]:
        """Start it on these drained nodes, without waiting. Gives the nodes on which it certainly did not start, by
        name, each with the reason. After a `ServiceError`, it may have started on any of them.
        """

    def successor(self, member: Member, survey: Survey) -> Member | None:
        """The node that now stands where this one stood when it was sent for repair. None if there is none, yet."""

    def restore(self, member: Member) -> None:
        """Take away our own marks, and nobody else's."""

    def fail(self, member: Member, why: str) -> None:
        """Show that recovery has given up. The node stays out of service."""

    def describe(self, step: Literal["mark", "reboot", "replace"]) -> str:
        """What the step does on this platform, for the plan. Empty for a repair that it cannot do."""
