"""The user's SSH configuration, as OpenSSH itself reads it (`ssh -G`)."""

import os
import pwd
import shutil
import subprocess
import tempfile
import threading
from collections import defaultdict
from pathlib import Path

from nodeproof.model.errors import BadInput
from nodeproof.model.target import Target
from nodeproof.model.text import last_line, one_line
from nodeproof.transport.base import LinkError

Options = dict[str, list[str]]

CONNECT_SECONDS = 20

# The first value that ssh reads wins, so these apply only where the user's configuration is silent.
# They are in a file because ssh hands -F on to a jump host's ssh, but not -o.
_FALLBACKS = f"""
Match all
    BatchMode yes
    StrictHostKeyChecking accept-new
    ConnectTimeout {CONNECT_SECONDS}
    ServerAliveInterval 15
    ServerAliveCountMax 4
"""


def check(config_file: str) -> None:
    """Refuse a configuration that no node could be reached with."""
    if not shutil.which("ssh"):
        raise BadInput("ssh is not installed on this machine: install the OpenSSH client")
    done = _ssh(["-G", *(["-F", config_file] if config_file else []), "nodeproof.invalid"])
    if done.returncode:
        raise BadInput(f"ssh refuses its configuration: {one_line(done.stderr.strip().splitlines()[0])}")


def home() -> Path:
    """ssh takes `~` from the password file, not from $HOME."""
    return Path(pwd.getpwuid(os.getuid()).pw_dir)


class SshConfig:
    def __init__(self, config_file: str, user: str) -> None:
        self._user = user
        # Not under $TMPDIR, which may be too long for a socket's path.
        self._folder = tempfile.TemporaryDirectory(prefix="nodeproof-ssh-", dir="/tmp")
        self.folder = Path(self._folder.name)
        self._file = self.folder / "config"
        if config_file:
            theirs = Path(config_file).read_bytes() if config_file != "none" else b""
        else:
            theirs = f'Include "{home()}/.ssh/config"\nInclude /etc/ssh/ssh_config\n'.encode()
        self._file.write_bytes(theirs + _FALLBACKS.encode())
        self._at_once = threading.Semaphore(8)
        self.defaults = _parse(_ssh(["-G", "-F", os.devnull, "nodeproof.invalid"]).stdout)

    def arguments(self, target: Target) -> list[str]:
        """The end of an ssh command line, up to the host."""
        user = target.user or self._user
        return [
            *("-F", str(self._file), "-T"),
            *(("-l", user) if user else ()),
            *(("-p", str(target.port)) if target.port else ()),
            *("--", target.host),
        ]

    def options(self, target: Target) -> Options:
        try:
            with self._at_once:
                done = _ssh(["-G", *self.arguments(target)])
        except (OSError, subprocess.TimeoutExpired) as error:
            raise LinkError(f"ssh -G failed on the runner: {error}", transient=True) from None
        if done.returncode:
            raise LinkError(f"ssh refuses its configuration: {last_line(done.stderr)}")
        return _parse(done.stdout)

    def close(self) -> None:
        self._folder.cleanup()


def _ssh(arguments: list[str]) -> "subprocess.CompletedProcess[str]":
    return subprocess.run(
        ["ssh", *arguments],
        stdin=subprocess.DEVNULL,
        capture_output=True,
        errors="replace",
        timeout=60,
        start_new_session=True,
    )


def _parse(text: str) -> Options:
    options: Options = defaultdict(list)
    for line in text.splitlines():
        name, _, value = line.partition(" ")
        options[name].append(value)
    return dict(options)
