"""Answers the EC2 status command on the runner, and passes all others on to the node."""

import functools
import json
import threading
from collections.abc import Iterator, Sequence

from nodeproof.clients.aws import Aws, Reply
from nodeproof.hardware.host.ec2 import KEY
from nodeproof.model.command import Command, Result, failed
from nodeproof.model.errors import ServiceError
from nodeproof.transport.base import Transport


class Statuses:
    """One listing of the region serves all of a process's nodes. A call for each would be throttled."""

    def __init__(self) -> None:
        self._lock = threading.Lock()

    def of(self, instance: str) -> Result:
        with self._lock:
            listed = self._listed
        if isinstance(listed, str):
            return failed("not-run", listed)
        reply = {"InstanceStatuses": [status for status in listed if status["InstanceId"] == instance]}
        return Result(exit_code=0, stdout=json.dumps(reply, default=str))

    @functools.cached_property
    def _listed(self) -> list[Reply] | str:
        try:
            everything: Reply = {"IncludeAllInstances": True, "IncludeManagedResources": True, "MaxResults": 1000}
            return Aws("ec2").listing("describe_instance_status", "InstanceStatuses", **everything)
        except ServiceError as error:
            return str(error)


class WithEc2:
    def __init__(self, node: Transport, statuses: Statuses) -> None:
        self._node, self._statuses = node, statuses

    def load(self, command: Command) -> Result:
        return self._node.load(command)

    def discard(self, command: Command) -> bool:
        return self._node.discard(command)

    def close(self) -> None:
        self._node.close()

    def read(self, commands: Sequence[Command]) -> Iterator[Result]:
        answers = self._node.read([command for command in commands if command.key != KEY])
        for command in commands:
            yield self._statuses.of(command.script) if command.key == KEY else next(answers)
        yield from answers  # Nothing is left, but the node's side ends only when asked for more.
