"""Runs `nodeproof watch`, and reads its events and metrics."""

import contextlib
import json
import time

from bed.sshd import wait_until


class Watch:
    def __init__(self, fleet, operator):
        self.fleet, self.operator = fleet, operator
        self.file, self.metrics = operator.folder / "events.jsonl", operator.folder / "nodeproof.prom"

    def start(self, *more, env=None):
        arguments = ["--nodes", ",".join(self.fleet.bed.nodes), *self.fleet.options, "--events", self.file]
        return self.operator.spawn("nodeproof", "watch", *arguments, "--metrics-file", self.metrics, *more, env=env)

    def once(self, *more, env=None):
        """The events that the pass added."""
        before = len(self.events)
        self.last = self.start("--once", *more, env=env).wait()
        return self.events[before:]

    @property
    def events(self):
        return [json.loads(line) for line in self.file.read_text().splitlines()] if self.file.exists() else []

    def text(self):
        """The metrics, if there are any just now."""
        with contextlib.suppress(FileNotFoundError):
            return self.metrics.read_text()
        return ""

    def await_events(self, count):
        wait_until(lambda: len(self.events) >= count)
        return self.events[count - 1]

    def await_pass(self, node):
        def judged():
            lines = self.text().splitlines()
            times = [
                line.split()[1]
                for line in lines
                if line.startswith(f'nodeproof_node_judged_timestamp_seconds{{node="{node}"')
            ]
            return float(times[0]) if times else 0

        now = time.time()
        wait_until(lambda: judged() > now)


def gist(events):
    return [(event["node"], event["checkName"], event["state"], event["verdict"]) for event in events]
