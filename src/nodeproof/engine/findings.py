"""How one check reports several findings and metrics."""

import math
from collections.abc import Iterable
from typing import Literal

from nodeproof.model.record import Finding, Metric, Outcome, Part, Round, Test
from nodeproof.model.text import one_line, printable
from nodeproof.model.verdict import Verdict
from nodeproof.thresholds.schema import Thresholds

_EVIDENCE_LINES = 12


class Findings:
    """The `findings` fixture. A check that adds nothing and raises nothing has found its node healthy."""

    def __init__(self, check: str, thresholds: Thresholds) -> None:
        self._check = check
        self._thresholds = thresholds
        self._found: list[Finding] = []
        self._metrics: list[Metric] = []
        self._scopes: list[tuple[str, ...]] = []
        self._parts: list[Part] = []
        self._rounds: list[Round] = []
        self._versions: dict[str, str] = {}

    def add(
        self,
        verdict: Verdict | str,
        message: str,
        *,
        component: str = "",
        evidence: Iterable[str] = (),
        threshold: str = "",
        measured: float | None = None,
        expected: float | None = None,
        nodes: Iterable[str] = (),
        reproduce: str = "",
    ) -> None:
        """Report one thing. With the verdict `healthy` it is a note.

        Name the `threshold` and give what was `measured` whenever a count or a limit was missed. A miss that most
        like nodes share is then reported as set-up, and a guessed threshold gives at most `monitor`.
        In a test of the whole fleet, `nodes` names those that the finding concerns, if not all.
        `reproduce` is a command for the ticket; by default, that of the check's probes.
        """
        verdict = Verdict(verdict)
        origin = self._thresholds.origins.get(threshold)
        if origin and origin.guess and verdict > Verdict.MONITOR:
            verdict, message = Verdict.MONITOR, f"{message}; {threshold} is only a guess"
        lines = evidence.splitlines() if isinstance(evidence, str) else list(evidence)
        if len(lines) > _EVIDENCE_LINES:
            lines = [
                *lines[: _EVIDENCE_LINES - 2],
                f"... {len(lines) - _EVIDENCE_LINES + 1} more lines",
                lines[-1],
            ]
        self._scopes.append((nodes,) if isinstance(nodes, str) else tuple(nodes))
        self._found.append(
            Finding(
                check=self._check,
                verdict=verdict,
                component=one_line(str(component), 120),
                message=one_line(str(message), 1000),
                evidence=tuple(one_line(str(line), 500) for line in lines),
                threshold=threshold,
                measured=_plain(measured),
                expected=_plain(expected),
                reproduce=printable(reproduce),
            )
        )

    def metric(
        self,
        name: str,
        value: float,
        unit: str,
        *,
        component: str = "",
        better: Literal["higher", "lower", ""] = "",
        limit: float | None = None,
    ) -> None:
        """Keep a measured figure with the node's record.

        Say which way is `better` to have it compared across like nodes. `limit` is the floor or ceiling that the
        check held it against, for the report to show.
        """
        if not unit or not math.isfinite(value):
            raise ValueError(f"the metric {name} needs a finite value and a unit, not {value} {unit!r}")
        if better not in ("higher", "lower", ""):
            raise ValueError(f"better takes 'higher' or 'lower', not {better!r}")
        self._metrics.append(
            Metric(
                name=one_line(name),
                component=one_line(str(component)),
                value=float(value),
                unit=one_line(unit),
                better=better,
                limit=_plain(limit),
            )
        )

    def version(self, what: str, version: str) -> None:
        """Keep the version of a driver, a firmware or a library with the node's record."""
        self._versions[one_line(what)] = one_line(str(version))

    def part(self, component: str, serial: str, pci: str = "") -> None:
        """For the built-in checks: keep a part's serial number, for tickets and the history."""
        self._parts.append(Part(one_line(component), one_line(serial), one_line(pci)))

    def rounds(self, rounds: Iterable[Round]) -> None:
        """For the built-in collectives: keep their rounds with the run's record."""
        self._rounds += rounds


def reported(findings: Findings, test: Test) -> Outcome:
    return Outcome(
        test=test,
        findings=tuple(findings._found),
        metrics=tuple(findings._metrics),
        scopes=tuple(findings._scopes),
        parts=tuple(findings._parts),
        rounds=tuple(findings._rounds),
        versions=tuple(findings._versions.items()),
    )


def _plain(number: float | None) -> float | None:
    """Whole counts stay whole. Other libraries' numbers become Python's."""
    if number is None or not math.isfinite(number):
        return None
    return int(number) if hasattr(number, "__index__") else float(number)
