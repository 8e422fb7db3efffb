"""A node as the user named it."""

from msgspec import Struct

LOCAL = "local"


class Target(Struct, frozen=True, omit_defaults=True):
    name: str
    """As it was typed. Every report uses it."""
    host: str
    user: str = ""
    port: int = 0
    groups: tuple[str, ...] = ()
    address: str = ""
    """Where its scheduler says it is. Used unless the user's SSH configuration gives `host` a HostName."""
    ssh_options: tuple[str, ...] = ()
    occupants: tuple[str, ...] = ()
    """The jobs that its scheduler had on it when it was listed, and that the node itself may not show."""
    standing: str = ""
    """What its scheduler says against it, such as that it is down. It explains a node that does not answer."""
    gpus: tuple[str, ...] = ()
    """The UUIDs of the GPUs that a scheduler keeps for us. DCGM then leaves the others alone, and may run beside
    their jobs. Empty if we need the whole node."""
