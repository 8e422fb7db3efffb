"""Tells pytest's reporters (terminal, JUnit, HTML, anyone's) each test's result, once it is final."""

import warnings
from collections.abc import Sequence
from typing import Literal

import pytest

from nodeproof.model.record import Finding, Outcome
from nodeproof.model.text import printable
from nodeproof.model.verdict import Verdict


class MonitorWarning(pytest.PytestWarning):
    """A node is usable, but something on it is worth watching."""


def announce(session: pytest.Session, outcomes: Sequence[Outcome]) -> None:
    hook = session.config.hook
    session.testscollected = len(outcomes)
    for outcome in outcomes:
        test_id = outcome.test.id
        path, _, name = test_id.partition("::")
        location = (path, 0, name)
        hook.pytest_runtest_logstart(nodeid=test_id, location=location)
        for report in _reports(outcome, location):
            hook.pytest_runtest_logreport(report=report)
        if outcome.verdict == Verdict.MONITOR:
            message = warnings.WarningMessage(MonitorWarning(_text(outcome)), MonitorWarning, path, 0)
            arguments = {"warning_message": message, "when": "runtest", "nodeid": test_id, "location": None}
            hook.pytest_warning_recorded.call_historic(kwargs=arguments)
        hook.pytest_runtest_logfinish(nodeid=test_id, location=location)
    session.shouldfail = False


def _reports(outcome: Outcome, location: tuple[str, int, str]) -> list[pytest.TestReport]:
    verdict, text = outcome.verdict, _text(outcome)
    left_out = outcome.status in ("skipped", "withheld")
    properties: list[tuple[str, object]] = [("node", outcome.test.node), *outcome.properties]
    if not left_out:
        properties.insert(1, ("verdict", verdict.value))
    sections = [(title, printable(content)) for title, content in outcome.sections]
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
    def lines(finding: Finding) -> list[str]:
        return [
            f"{finding.verdict}: {outcome.test.node or 'the fleet'}: {finding.text}",
            *(f"    {line}" for line in finding.evidence),
        ]

    ordered = sorted(outcome.findings, key=lambda finding: -finding.verdict.rank)
    return "\n".join(line for finding in ordered for line in lines(finding))
