"""Files given to `explain`, as a source of evidence."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass
from typing import TYPE_CHECKING

from nodeproof.engine.sources import Answering, Connect
from nodeproof.model.command import Result
from nodeproof.transport.base import Context

if TYPE_CHECKING:
    from nodeproof.engine.saved_file import SavedFile


@dataclass(frozen=True)
class SavedFiles:
    """Each file is a node, which answers every command with its text."""

    files: dict[str, "SavedFile"]

    @contextlib.contextmanager
    def open(self, context: Context, processes: int) -> Iterator[Connect]:
        yield lambda target: Answering(lambda _: Result(stdout=self.files[target.name].text, excerpt=True))
