"""Tells pytest's reporters (terminal, JUnit, HTML, anyone's) each test's result, once it is final."""

import warnings
from collections.abc import Sequence
from typing import Literal

import pytest

from nodeproof.model.record import Outcome
from nodeproof.model.text import printable
from nodeproof.model.verdict import Verdict
from nodeproof.reports import junit

_JUNIT_ROOM = 5_000_000
"""Characters for all failures' text. Each is written twice, escaped, and GitLab reads no file over 30 MB."""


class MonitorWarning(pytest.PytestWarning):
    """A node is usable, but something on it is worth watching."""


def announce(session: pytest.Session, outcomes: Sequence[Outcome]) -> None:
    hook = session.config.hook
    session.testscollected = len(outcomes)
    # Jenkins's schema allows no properties in a test case, so they are there only in pytest's older JUnit family.
    with_properties = session.config.getini("junit_family") != "xunit2"
    room = _JUNIT_ROOM // (1 + sum(not outcome.verdict.accepted for outcome in outcomes))
    for outcome in outcomes:
        test_id = outcome.test.id
        path, _, name = test_id.partition("::")
        location = (path, 0, name)
        hook.pytest_runtest_logstart(nodeid=test_id, location=location)
        for report in _reports(outcome, location, room, with_properties):
            hook.pytest_runtest_logreport(report=report)
        if outcome.verdict == Verdict.MONITOR:
            message = warnings.WarningMessage(MonitorWarning(_text(outcome)), MonitorWarning, path, 0)
            arguments = {"warning_message": message, "when": "runtest", "nodeid": test_id, "location": None}
            hook.pytest_warning_recorded.call_historic(kwargs=arguments)
        hook.pytest_runtest_logfinish(nodeid=test_id, location=location)
    session.shouldfail = False


def _reports(
    outcome: Outcome, location: tuple[str, int, str], room: int, with_properties: bool
) -> list[pytest.TestReport]:
    verdict, text = outcome.verdict, _text(outcome)
    text = text if len(text) <= room else f"{text[:room]}... (the rest is in verdicts.json)"
    left_out = outcome.status in ("skipped", "withheld")
    properties: list[tuple[str, object]] = list(outcome.properties)
    if with_properties and not left_out:
        properties += [("node", outcome.test.node), *junit.properties(outcome).items()]
    sections = list(outcome.sections)
    if text and verdict.accepted:
        sections.insert(0, ("Findings", text))

    def report(
        when: Literal["setup", "call", "teardown"],
        result: Literal["passed", "failed", "skipped"],
        longrepr: str | tuple[str, int, str] | None = None,
    ) -> pytest.TestReport:
        main = when == "call" or result != "passed"
        return pytest.TestReport(
            outcome.test.id,
            location,
            {},
            result,
            longrepr,
            when,
            sections=sections if when != "setup" or main else (),
            duration=outcome.seconds if main else 0,
            user_properties=properties,
        )

    if left_out:
        first = [report("setup", "skipped", (location[0], 0, f"Skipped: {printable(outcome.reason)}"))]
    elif verdict == Verdict.INCONCLUSIVE:
        first = [report("setup", "failed", text)]  # To pytest, an error is a failure outside the call.
    else:
        first = [
            report("setup", "passed"),
            report("call", "failed", text) if verdict.condemns else report("call", "passed"),
        ]
    return [*first, report("teardown", "passed")]


def _text(outcome: Outcome) -> str:
    ordered = sorted(outcome.findings, key=lambda finding: -finding.verdict.rank)
    return "\n".join(junit.describe(finding, outcome.test.node or "the fleet") for finding in ordered)
