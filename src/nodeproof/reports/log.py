"""`log.jsonl`: a line for each check and node, with the fields of HyperPod's health check logs."""

import time
from collections import defaultdict
from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import msgspec

from nodeproof.model.record import Outcome, Record
from nodeproof.model.text import timestamp
from nodeproof.model.verdict import Verdict
from nodeproof.reports.cloudwatch import CloudWatch, Event
from nodeproof.reports.folder import write_whole


def write(record: Record, outcomes: Sequence[Outcome], folder: Path) -> None:
    now, lines = time.time(), []
    for outcome in sorted(outcomes, key=lambda outcome: outcome.ended or now):
        test, verdict = outcome.test, outcome.verdict
        left_out = outcome.status in ("skipped", "withheld")
        result = outcome.status if left_out else verdict.value
        why = outcome.reason if left_out else "; ".join(finding.text for finding in outcome.findings)
        lines.append(
            {
                "level": "info" if verdict == Verdict.HEALTHY else "warn" if verdict.accepted else "error",
                "ts": timestamp(outcome.ended or now),
                "msg": f"{test.check} on {test.node or 'the fleet'}: {result}{f': {why}' if why else ''}",
                "node": test.node,
                "check": test.check,
                "verdict": result,
                "run": record.run.id,
                "simulated": record.run.simulated,
            }
        )
    write_whole(folder / "log.jsonl", msgspec.json.Encoder().encode_lines(lines))


def send(folder: Path, cloudwatch: CloudWatch) -> None:
    """A stream for each node. After the first failure, no more are begun."""
    now = time.time()
    streams: dict[str, list[Event]] = defaultdict(list)
    for line in (folder / "log.jsonl").read_bytes().splitlines():
        streams[msgspec.json.decode(line)["node"] or "fleet"].append((now, line.decode()))
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(cloudwatch.send, streams, streams.values()))
