"""known_hosts for paramiko, which by itself reads neither wildcards nor markers and rewrites whole files."""

import base64
import binascii
import contextlib
import functools
import hmac
import os
import threading
from collections import defaultdict
from pathlib import Path
from typing import NamedTuple

import paramiko

from nodeproof.transport.sshconfig import Options
from nodeproof.transport.sshpatterns import matches

_READING = threading.Lock()


class _Entry(NamedTuple):
    marker: str
    key: str


class KnownHosts:
    """A file's entries, found as `ssh-keygen -F` finds them, but with no process for each host."""

    def __init__(self, text: str) -> None:
        self._plain: dict[str, list[_Entry]] = defaultdict(list)
        self._patterns: list[tuple[list[str], _Entry]] = []
        self._hashed: list[tuple[bytes, bytes, _Entry]] = []
        for fields in map(str.split, text.splitlines()):
            marker = fields.pop(0) if fields and fields[0].startswith("@") else ""
            if len(fields) >= 3 and not fields[0].startswith("#"):
                self._add(fields[0], _Entry(marker, fields[2]))

    def entries(self, name: str) -> list[_Entry]:
        found = [entry for patterns, entry in self._patterns if matches(name, patterns)]
        encoded = name.encode()
        found += [entry for salt, digest, entry in self._hashed if hmac.HMAC(salt, encoded, "sha1").digest() == digest]
        return found + self._plain.get(name, [])

    def _add(self, hosts: str, entry: _Entry) -> None:
        if hosts.startswith("|1|"):
            salt, _, digest = hosts[3:].partition("|")
            with contextlib.suppress(binascii.Error, ValueError):
                self._hashed.append((base64.b64decode(salt), base64.b64decode(digest), entry))
        elif set(hosts) & set("*?!"):
            self._patterns.append((hosts.lower().split(","), entry))
        else:
            for name in hosts.lower().split(","):
                self._plain[name].append(entry)


def _known_hosts(file: Path) -> KnownHosts:
    with _READING:
        about = file.stat() if file.is_file() else None
        return _read(file, about.st_size, about.st_mtime_ns) if about else KnownHosts("")


@functools.lru_cache(8)
def _read(file: Path, size: int, changed: int) -> KnownHosts:
    return KnownHosts(file.read_text(errors="replace"))


class HostKeys(paramiko.MissingHostKeyPolicy):
    """One host's entries. Raises `SSHException` for every case that OpenSSH should decide."""

    def __init__(self, options: Options) -> None:
        host, port = options["hostname"][0], options["port"][0]
        self._name = host if port == "22" else f"[{host}]:{port}"
        self._user_files = [Path(name) for name in options["userknownhostsfile"][0].split()]
        self._files = self._user_files + [Path(name) for name in options["globalknownhostsfile"][0].split()]
        # For another port, OpenSSH falls back on the keys of the bare name.
        self._names = list(dict.fromkeys([self._name, host]))
        self._strict = options["stricthostkeychecking"] == ["true"]
        self._hashed = options.get("hashknownhosts") == ["yes"]
        self._known = self._look_up(self._name)

    def missing_host_key(self, client: paramiko.SSHClient, hostname: str, key: paramiko.PKey) -> None:
        if key.get_base64() in self._known:
            return
        if self._known or self._strict or any(self._look_up(name) for name in self._names[1:]):
            raise paramiko.SSHException("the host key is not the known one")
        self._remember(key)

    def _look_up(self, name: str) -> set[str]:
        entries = [entry for file in self._files for entry in _known_hosts(file).entries(name)]
        if any(entry.marker for entry in entries):
            raise paramiko.SSHException("a certificate authority or a revoked key applies")
        return {entry.key for entry in entries}

    def _remember(self, key: paramiko.PKey) -> None:
        name, file = self._name, self._user_files[0]
        if self._hashed:
            salt = os.urandom(20)
            digest = hmac.digest(salt, name.encode(), "sha1")
            name = f"|1|{base64.b64encode(salt).decode()}|{base64.b64encode(digest).decode()}"
        line = f"{name} {key.get_name()} {key.get_base64()}\n".encode()
        try:
            file.parent.mkdir(mode=0o700, exist_ok=True)
            with file.open("ab+", buffering=0) as known_hosts:  # One appending write is safe beside other writers.
                size = known_hosts.seek(0, os.SEEK_END)
                unfinished = size > 0 and os.pread(known_hosts.fileno(), 1, size - 1) != b"\n"
                known_hosts.write(b"\n" * unfinished + line)
        except OSError as error:
            raise paramiko.SSHException(f"cannot write {file}") from error
        self._known.add(key.get_base64())
