"""`junit-nodes.xml`, with one case a node, and the properties that pytest's `junit.xml` carries."""

from collections.abc import Sequence
from itertools import islice
from pathlib import Path
from xml.etree import ElementTree

from nodeproof.model.finding import Finding
from nodeproof.model.record import Outcome, Record
from nodeproof.model.text import printable
from nodeproof.model.verdict import Verdict
from nodeproof.reports import digest
from nodeproof.reports.folder import write_whole

_TESTS_WITH_PROPERTIES = 1000
_FINDINGS_PER_NODE = 10


def suite_name(record: Record) -> str:
    return f"nodeproof{' (SIMULATED)' * record.run.simulated}"


def properties(outcome: Outcome) -> dict[str, str]:
    if not outcome.findings:
        return {"verdict": outcome.verdict.value}
    worst = max(outcome.findings, key=lambda finding: finding.verdict)
    evidence = "\n".join((worst.message, *worst.evidence))[:1000]
    return {"verdict": worst.verdict.value, "part": worst.component, "evidence": evidence}


def suite_properties(record: Record, outcomes: Sequence[Outcome]) -> dict[str, str]:
    """The run's, and as `NODE/CHECK/...` those of the worst tests."""
    run = record.run
    found = {"id": run.id, "level": run.level.value, "simulated": str(run.simulated).lower(), "narrowed": run.narrowed}
    unwell = sorted((o for o in outcomes if o.verdict != Verdict.HEALTHY), key=lambda outcome: -outcome.verdict.rank)
    for outcome in unwell[:_TESTS_WITH_PROPERTIES]:
        prefix = f"{outcome.test.node or 'fleet'}/{outcome.test.check}"
        found |= {f"{prefix}/{name}": value for name, value in properties(outcome).items()}
    return found


def describe(finding: Finding, subject: str) -> str:
    return "\n    ".join((f"{finding.verdict}: {subject}: {finding.text}", *finding.evidence))


def write(record: Record, folder: Path) -> None:
    counts = digest.counts(record)
    root = ElementTree.Element("testsuites")
    suite = ElementTree.SubElement(
        root,
        "testsuite",
        name=suite_name(record),
        tests=str(len(record.nodes)),
        failures=str(counts[Verdict.REBOOT] + counts[Verdict.REPLACE]),
        errors=str(counts[Verdict.INCONCLUSIVE]),
        skipped="0",
        timestamp=record.run.started,
    )
    for node in record.nodes:
        case = ElementTree.SubElement(suite, "testcase", classname="nodeproof.nodes", name=printable(node.name))
        if node.verdict == Verdict.HEALTHY:
            continue
        findings = islice((f for f in node.findings if f.verdict != Verdict.HEALTHY), _FINDINGS_PER_NODE)
        lines = [*digest.caveats(record), *(describe(finding, finding.check) for finding in findings)]
        if node.verdict.accepted:
            detail = ElementTree.SubElement(case, "system-out")
        else:
            kind, message = "failure" if node.verdict.condemns else "error", f"{node.verdict}: {node.findings[0].text}"
            detail = ElementTree.SubElement(case, kind, type=node.verdict.value, message=message)
        detail.text = printable("\n".join([*lines, f"Next step: {digest.NEXT_STEPS[node.verdict]}"]))
    ElementTree.indent(root)
    write_whole(folder / "junit-nodes.xml", ElementTree.tostring(root, encoding="utf-8", xml_declaration=True))
