"""The link to an SSH node: Fabric where it can do what the user's configuration asks, else OpenSSH."""

import threading
from collections.abc import Callable

from nodeproof.model.target import Target
from nodeproof.transport import fabric
from nodeproof.transport.base import Link, Stream
from nodeproof.transport.descriptors import Allowance, Rationed
from nodeproof.transport.openssh import OpenSshLink
from nodeproof.transport.pacing import Pacer
from nodeproof.transport.sshconfig import Options, SshConfig


class SshLink:
    def __init__(self, target: Target, config: Callable[[], SshConfig], pacer: Pacer, allowance: Allowance) -> None:
        self._target = target
        self._config = config
        self._pacer = pacer
        self._allowance = allowance
        self._options: Options = {}
        self._link: Link | None = None
        self._lock = threading.Lock()

    @property
    def awaited(self) -> bool:
        return bool(self._link and self._link.awaited)

    def start(self, script: bytes) -> Stream:
        with self._lock:
            if self._link is None:
                self._target = self._config().settle(self._target)
                self._options = self._config().options(self._target)
                self._link = self._fabric() if fabric.suits(self._options, self._config().defaults) else self._openssh()
            try:
                return self._link.start(script)
            except fabric.Unsuitable:
                self._link = self._openssh()
                return self._link.start(script)

    def close(self) -> None:
        if self._link:
            self._link.close()

    def _fabric(self) -> Link:
        return Rationed(fabric.FabricLink(self._options, self._pacer), fabric.FabricLink.FILES, self._allowance)

    def _openssh(self) -> Link:
        link = OpenSshLink(self._target, self._options, self._config(), self._pacer)
        return Rationed(link, OpenSshLink.FILES, self._allowance)
