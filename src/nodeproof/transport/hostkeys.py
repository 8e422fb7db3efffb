"""known_hosts for paramiko, which by itself reads neither wildcards nor markers and rewrites whole files."""

import base64
import hmac
import os
from pathlib import Path

import paramiko

from nodeproof.transport.process import ask
from nodeproof.transport.sshconfig import Options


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
        keys = set()
        for file in self._files:
            if not (file.is_file() and file.stat().st_size):
                continue
            found = ask(["ssh-keygen", "-F", name, "-f", str(file)]).stdout
            for fields in (line.split() for line in found.splitlines() if not line.startswith("#")):
                if len(fields) < 3 or fields[0].startswith("@"):
                    raise paramiko.SSHException("a certificate authority or a revoked key applies")
                keys.add(fields[2])
        return keys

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
