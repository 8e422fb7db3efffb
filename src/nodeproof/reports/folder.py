"""A run's folder."""

import contextlib
import fcntl
import hashlib
import os
import shutil
import time
from pathlib import Path
from urllib.parse import quote

from nodeproof.model.errors import BadInput

_OURS = ("run.json", "evidence", "verdicts.json", "accepted-nodes.txt", "junit.xml", "report.html")


def file_name(node: str) -> str:
    """A name for a node's file: distinct for each node, and harmless whatever the node is called."""
    name = quote(node, safe="@", errors="backslashreplace")
    name = f"%{ord(name[0]):02X}{name[1:]}" if name[0] in ".-" else name
    return name if len(name) <= 200 else f"{name[:160]}-{hashlib.sha256(name.encode()).hexdigest()[:16]}"


def write_whole(path: Path, data: bytes) -> None:
    """A reader sees the whole file or none of it."""
    partial = path.with_name(f".{path.name}.partial")
    partial.write_bytes(data)
    partial.replace(path)


class RunFolder:
    """Held by one run at a time. An earlier run in it is moved to `earlier/`, not overwritten."""

    def __init__(self, start: Path, chosen: str | None, run_id: str) -> None:
        self.shown = Path(chosen).expanduser() if chosen else Path("reports", run_id)
        self.path = start / self.shown
        self._chosen = bool(chosen)
        self._created = [folder for folder in (self.path, *self.path.parents) if not folder.exists()]
        self._earlier: Path | None = None
        try:
            self.path.mkdir(parents=True, exist_ok=True)
            self._lock = os.open(self.path, os.O_RDONLY)
            self._take()
        except OSError as error:
            raise BadInput(f"cannot use {self.shown} as the run's folder: {error.strerror}") from None

    def _take(self) -> None:
        try:
            fcntl.flock(self._lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
        except BlockingIOError:
            raise BadInput(f"another run is writing to {self.shown}") from None
        except OSError:
            pass  # Some network file systems cannot lock a folder.
        if not os.access(self.path, os.W_OK):
            raise BadInput(f"cannot write to {self.shown}")
        if present := [self.path / name for name in _OURS if (self.path / name).exists()]:
            written = present[0].stat().st_mtime_ns
            stamp = time.strftime("%Y%m%d-%H%M%S", time.gmtime(written / 1e9))
            self._earlier = self.path / "earlier" / f"{stamp}-{written % 10**9:09}"
            self._earlier.mkdir(parents=True, exist_ok=True)
            for path in present:
                path.rename(self._earlier / path.name)

    def mark_latest(self) -> None:
        if self._chosen:
            return
        link = self.path.with_name(f".latest-{self.path.name}")
        with contextlib.suppress(OSError):  # Not every file system has links.
            link.symlink_to(self.path.name)
            link.replace(self.path.with_name("latest"))

    def discard(self) -> None:
        """Leave things as they were found, for a run that never began."""
        for path in (self.path / name for name in _OURS):
            if path.is_dir():
                shutil.rmtree(path)
            else:
                path.unlink(missing_ok=True)
        empty = self._created
        if self._earlier:
            for path in self._earlier.iterdir():
                path.rename(self.path / path.name)
            empty = [self._earlier, self._earlier.parent]
        for folder in empty:
            with contextlib.suppress(OSError):
                folder.rmdir()

    def release(self) -> None:
        os.close(self._lock)
