"""How a threshold is declared: `Annotated[int, figure(unit, meaning)]`."""

from msgspec import Meta


def figure(unit: str, meaning: str, *, least: float = 0, most: float | None = None) -> Meta:
    """A number."""
    return Meta(ge=least, le=most, description=meaning, extra={"unit": unit})


def setting(meaning: str) -> Meta:
    """Anything that is not a number, and so has no unit."""
    return Meta(description=meaning, extra={"unit": ""})
