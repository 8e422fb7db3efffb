"""The link to an SSH node: Fabric where it can do what the user's configuration asks, else OpenSSH."""

from nodeproof.model.target import Target
from nodeproof.transport import fabric
from nodeproof.transport.base import Link, Stream
from nodeproof.transport.openssh import OpenSshLink
from nodeproof.transport.pacing import Pacer
from nodeproof.transport.sshconfig import Options, SshConfig


class SshLink:
    def __init__(self, target: Target, config: SshConfig, pacer: Pacer) -> None:
        self._target = target
        self._config = config
        self._pacer = pacer
        self._options: Options = {}
        self._link: Link | None = None

    def start(self, script: bytes) -> Stream:
        if self._link is None:
            self._options = self._config.options(self._target)
            plain = fabric.suits(self._options, self._config.defaults)
            self._link = fabric.FabricLink(self._options, self._pacer) if plain else self._openssh()
        try:
            return self._link.start(script)
        except fabric.Unsuitable:
            self._link = self._openssh()
            return self._link.start(script)

    def close(self) -> None:
        if self._link:
            self._link.close()

    def _openssh(self) -> Link:
        return OpenSshLink(self._target, self._options, self._config, self._pacer)
