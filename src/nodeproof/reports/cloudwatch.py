"""Sends log events to CloudWatch Logs, so that evidence outlives its instance."""

import re
import time
from collections.abc import Iterable, Iterator
from typing import Any

from nodeproof.clients.aws import SECONDS, Aws, AwsError, Reply, region_of
from nodeproof.model.errors import BadInput
from nodeproof.model.text import one_line

Event = tuple[float, str]
"""Seconds since the epoch, and the message."""

_GROUP = re.compile(r"(?:arn:[\w-]+:logs:[\w-]+:\d+:log-group:)?([A-Za-z0-9._/#-]{1,512})(?::\*)?")
_BATCH_EVENTS, _BATCH_BYTES, _EVENT_OVERHEAD = 10_000, 1_048_576, 26
_EVENT_BYTES = 1_000_000 - _EVENT_OVERHEAD
_HOUR = 3_600_000
_SPAN = 24 * _HOUR
# An hour inside the service's limits of 14 days and 2 hours, since our clock is not its clock.
_OLDEST, _NEWEST = (14 * 24 - 1) * _HOUR, _HOUR
_CUT = "... (cut short)"


class CloudWatch:
    """A log group, by name or by ARN. An ARN also gives the region. Nothing is called or imported before `send`."""

    def __init__(self, group: str) -> None:
        named = _GROUP.fullmatch(group)
        if not named:
            raise BadInput(
                f"{one_line(group, 80)!r} is not a CloudWatch log group: give its ARN, or its name, "
                "of letters, digits and ._-/#"
            )
        self.group = named[1]
        self._logs = Aws("logs", region_of(group))

    def send(self, stream: str, events: Iterable[Event], *, seconds: float = SECONDS) -> None:
        """Makes the stream and the group if they are missing. After a `ServiceError`, some events may have arrived.

        An event too old or too new for CloudWatch is filed under the present time rather than lost.
        """
        deadline = time.monotonic() + seconds
        stream = re.sub(r"[:*]", "_", stream)[:512] or "_"
        now = int(time.time() * 1000)
        stamped = [
            {"timestamp": int(at * 1000) if -_OLDEST < at * 1000 - now < _NEWEST else now, "message": _fitted(message)}
            for at, message in events
            if message
        ]
        for batch in _batches(stamped):
            if dropped := self._put(stream, batch, deadline):  # The group's retention is short.
                again = [{**event, "timestamp": now} for event in dropped]
                if self._put(stream, again, deadline):
                    raise AwsError("CloudWatch dropped events for their time: check this machine's clock")

    def _put(self, stream: str, batch: list[Reply], deadline: float) -> list[Reply]:
        """Gives the events that a successful reply says were dropped."""
        try:
            reply = self._call("put_log_events", deadline, logStreamName=stream, logEvents=batch)
        except AwsError as error:
            if error.code != "ResourceNotFoundException":
                raise
            self._create_stream(stream, deadline)
            reply = self._call("put_log_events", deadline, logStreamName=stream, logEvents=batch)
        rejected = reply.get("rejectedLogEventsInfo", {})
        first = max(rejected.get("tooOldLogEventEndIndex", 0), rejected.get("expiredLogEventEndIndex", 0))
        return batch[:first] + batch[max(first, rejected.get("tooNewLogEventStartIndex", len(batch))) :]

    def _create_stream(self, stream: str, deadline: float) -> None:
        try:
            self._create("create_log_stream", deadline, logStreamName=stream)
        except AwsError as error:
            if error.code != "ResourceNotFoundException":
                raise
            self._create("create_log_group", deadline)
            self._create("create_log_stream", deadline, logStreamName=stream)

    def _create(self, operation: str, deadline: float, **request: Any) -> None:
        try:
            self._call(operation, deadline, **request)
        except AwsError as error:
            if error.code not in ("ResourceAlreadyExistsException", "OperationAbortedException"):  # Another writer won.
                raise

    def _call(self, operation: str, deadline: float, **request: Any) -> Reply:
        """Repeatable, since an event that is there twice is better than one that is lost."""
        return self._logs.call(operation, seconds=deadline - time.monotonic(), logGroupName=self.group, **request)


def _fitted(message: str) -> str:
    data = message.encode(errors="backslashreplace")
    if len(data) <= _EVENT_BYTES:
        return data.decode()
    return data[: _EVENT_BYTES - len(_CUT)].decode(errors="ignore") + _CUT


def _batches(events: list[Reply]) -> Iterator[list[Reply]]:
    batch: list[Reply] = []
    size = 0
    for event in sorted(events, key=lambda event: event["timestamp"]):
        cost = len(event["message"].encode()) + _EVENT_OVERHEAD
        if batch and (
            len(batch) == _BATCH_EVENTS
            or size + cost > _BATCH_BYTES
            or event["timestamp"] - batch[0]["timestamp"] >= _SPAN
        ):
            yield batch
            batch, size = [], 0
        batch.append(event)
        size += cost
    if batch:
        yield batch
