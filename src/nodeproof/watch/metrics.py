"""Prometheus metrics: from an endpoint, or in a file for the node exporter's textfile collector."""

from collections.abc import Callable, Iterator, Mapping
from pathlib import Path

from prometheus_client import CollectorRegistry, start_http_server, write_to_textfile
from prometheus_client.metrics_core import GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from nodeproof.inventory.names import parse_port
from nodeproof.model.errors import BadInput
from nodeproof.model.verdict import Verdict
from nodeproof.watch.faults import BLOCKED, UNREADABLE
from nodeproof.watch.state import NodeState


class Metrics(Collector):
    def __init__(self, nodes: Callable[[], Mapping[str, NodeState]], backlogs: Callable[[], Mapping[str, int]]) -> None:
        self._nodes, self._backlogs = nodes, backlogs
        self._registry = CollectorRegistry()
        self._registry.register(self)

    def serve(self, endpoint: str) -> None:
        """`[ADDRESS:]PORT`."""
        address, _, port = endpoint.rpartition(":")
        try:
            start_http_server(parse_port(port, endpoint), address.strip("[]") or "127.0.0.1", self._registry)
        except (OSError, UnicodeError) as error:
            raise BadInput(f"cannot serve metrics at {endpoint}: {error}") from None

    def write(self, path: Path) -> None:
        try:
            write_to_textfile(str(path), self._registry)
        except OSError:
            path.unlink(missing_ok=True)  # Old verdicts must not be served. On a full disk, this also makes room.
            write_to_textfile(str(path), self._registry)

    def collect(self) -> Iterator[Metric]:
        def gauge(name: str, meaning: str, *labels: str) -> GaugeMetricFamily:
            return GaugeMetricFamily(f"nodeproof_{name}", meaning, labels=labels)

        verdicts = gauge("node_verdict", "1 for the node's present verdict, 0 for the others.", "node", "verdict")
        readable = gauge("node_readable", "Whether the node answered its last reading.", "node")
        judged = gauge("node_judged_timestamp_seconds", "When the reading last judged was made.", "node")
        faults = gauge("fault", "1 for each present fault.", "node", "check", "component", "verdict")
        blocked = gauge("recovery_blocked", "1 if the breaker leaves a condemned node in service.", "node")
        backlog = gauge("undelivered_events", "Events that wait for an output.", "output")
        for name, node in self._nodes().items():
            for verdict in Verdict:
                verdicts.add_metric([name, verdict.value], verdict == node.verdict)
            readable.add_metric([name], bool(node.judged) and UNREADABLE not in node.faults)
            blocked.add_metric([name], BLOCKED in node.faults)
            judged.add_metric([name], node.judged)
            findings = (fault.finding for fault in node.faults.values())
            for labels in sorted({(f.check, f.component, f.verdict.value) for f in findings}):
                faults.add_metric([name, *labels], 1)
        for output, count in self._backlogs().items():
            backlog.add_metric([output], count)
        yield from (verdicts, readable, judged, faults, blocked, backlog)
