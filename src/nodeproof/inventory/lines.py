"""Lines of a host file, which errors name by number."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

from nodeproof.model.errors import BadInput


class Line(NamedTuple):
    number: int
    text: str

    @property
    def commented(self) -> bool:
        return self.text.lstrip().startswith("#")


@contextmanager
def at_line(line: Line) -> Iterator[None]:
    try:
        yield
    except BadInput as error:
        raise BadInput(f"line {line.number}: {error}") from None
