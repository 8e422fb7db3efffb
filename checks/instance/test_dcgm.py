"""The GPUs under DCGM's diagnostic, and what its watches and policies see meanwhile."""

import statistics

import pytest

import nodeproof
from nodeproof import Findings, Node, Thresholds, Verdict
from nodeproof.hardware.base import Host
from nodeproof.hardware.kernel import xid
from nodeproof.hardware.nvidia.dcgm.diagnostic import ESSENTIAL, MEASURES, Diagnostic
from nodeproof.hardware.nvidia.dcgm.errors import NVLINK_DOWN, Problem
from nodeproof.hardware.nvidia.dcgm.health import SETTLING_SECONDS, Health
from nodeproof.hardware.nvidia.dcgm.policy import NVLINK_RECOVERY, Policy
from nodeproof.hardware.nvidia.dcgm.run import BASIC, DEEP, LISTENER, DcgmRun, has_switches
from nodeproof.model.verdict import worst

pytestmark = pytest.mark.gpu

dcgm = nodeproof.probe(BASIC)
dcgm_deep = nodeproof.probe(DEEP)
listener = nodeproof.probe(LISTENER)

SMALLEST_BRIDGE = 4
"""NVLinks. A PCIe card that lacks a bridge shows at least this many down."""


def test_dcgm_diagnostic(dcgm: DcgmRun, node: Node, findings: Findings) -> None:
    """Every GPU passes DCGM's diagnostic, no essential test is skipped, and no GPU is much slower than the others.

    Verdicts: `replace` for wrong memory, a failed remapping or broken links; `reboot` for double-bit errors and
    whatever waits for a reset; `inconclusive` when DCGM is missing, refuses, skips a test or blames software or a
    setting; `monitor` for heat or slowness
    Thresholds: `dcgm.level`, `dcgm.parameters`, `dcgm.timeout`, `dcgm.slowest_gpu`, `gpu.count`, `kernel.xid`
    Run against: reconstructed output, stand-in tools over real SSH, simulation
    """
    if not dcgm.diagnostic:
        pytest.skip("the file shows no diagnostic")
    passes_diagnostic(dcgm, dcgm.diagnostic, node.host, findings)
    is_as_fast_as_the_others(dcgm.diagnostic, node.thresholds, findings)


def test_dcgm_health(dcgm: DcgmRun, node: Node, findings: Findings) -> None:
    """DCGM's watches on PCIe, memory, NVLink, InfoROM, heat, power and the driver see nothing during the diagnostic.

    Verdicts: as for the diagnostic, but a warning is never `replace`; `inconclusive` when they cannot be set or read
    Thresholds: `nvlink.links`, `nvlink.errors`, `kernel.xid`
    Run against: reconstructed output, stand-in tools over real SSH, simulation
    """
    if not dcgm.health:
        pytest.skip("the file shows no health report")
    has_no_incident(dcgm, dcgm.health, node.host, findings)
    if dcgm.watched is not None and dcgm.watched < SETTLING_SECONDS and not dcgm.health.error:
        findings.add("healthy", "the diagnostic took under a minute, so the watches show states but no error rates")


def test_dcgm_policy(dcgm: DcgmRun, thresholds: Thresholds, findings: Findings) -> None:
    """No GPU violates a policy during the diagnostic: double-bit ECC, PCIe, NVLink, Xid, retired pages, heat, power.

    Verdicts: `replace` for too many retired pages; `reboot` for a double-bit error or an NVLink recovery; an Xid
    by its code; `inconclusive` when nodeproof could not listen; `monitor` for the rest
    Thresholds: `dcgm.retired_pages`, `dcgm.temperature`, `dcgm.power`, `kernel.xid`
    Run against: stand-in tools over real SSH, simulation
    """
    if not dcgm.policy:
        pytest.skip("the file shows no policy violations")
    violates_no_policy(dcgm, dcgm.policy, thresholds, findings)


@pytest.mark.followed
def test_dcgm_violations(listener: DcgmRun, thresholds: Thresholds, findings: Findings) -> None:
    """Only in `nodeproof watch`, and where DCGM's host engine runs: no GPU has violated a policy within the hour.

    Verdicts: as for `dcgm_policy`
    Thresholds: `dcgm.retired_pages`, `dcgm.temperature`, `dcgm.power`, `kernel.xid`
    Run against: stand-in tools over real SSH
    """
    if not listener.policy:
        pytest.skip("no host engine is listened to")
    violates_no_policy(listener, listener.policy, thresholds, findings, "within the last hour")


def test_dcgm_deep(dcgm_deep: DcgmRun, node: Node, findings: Findings) -> None:
    """Every GPU passes the long diagnostic too, with no health incident and no policy violation meanwhile.

    Verdicts: as for `dcgm_diagnostic`, `dcgm_health` and `dcgm_policy`
    Thresholds: `dcgm.deep_level`, `dcgm.parameters`, `dcgm.timeout`, `dcgm.slowest_gpu`
    Run against: stand-in tools over real SSH, simulation
    """
    assert dcgm_deep.diagnostic and dcgm_deep.health and dcgm_deep.policy
    passes_diagnostic(dcgm_deep, dcgm_deep.diagnostic, node.host, findings)
    is_as_fast_as_the_others(dcgm_deep.diagnostic, node.thresholds, findings, above=node.thresholds.dcgm.level)
    has_no_incident(dcgm_deep, dcgm_deep.health, node.host, findings)
    violates_no_policy(dcgm_deep, dcgm_deep.policy, node.thresholds, findings)


def passes_diagnostic(run: DcgmRun, diagnostic: Diagnostic, host: Host, findings: Findings) -> None:
    if diagnostic.version:
        findings.version("dcgm", diagnostic.version)
    if run.changes:
        findings.add("healthy", f"for the diagnostic, nodeproof {'; '.join(run.changes)}")
    for change in run.not_restored:
        findings.add("monitor", f"not put back after the diagnostic: {change}")
    verdicts = []
    for test in diagnostic.tests:
        for problem in dict.fromkeys(test.problems):
            verdicts.append(verdict_on(problem, host) or Verdict.INCONCLUSIVE)
            report(verdicts[-1], f"{test.name} test{run.part(problem.entity)}", problem, host, findings)
        for entity in test.unexplained:
            findings.add("inconclusive", f"the {test.name} test failed and gave no reason", component=entity)
    if diagnostic.error or not diagnostic.tests:
        findings.add("inconclusive", f"the diagnostic gave no full result: {diagnostic.error or 'it lists no test'}")
    elif run.exit_code and not any(test.failed or test.problems for test in diagnostic.tests):
        findings.add("inconclusive", f"dcgmi diag shows no failure, yet exited with {run.exit_code}")
    elif not worst(verdicts).condemns:
        left_nothing_out(run.level, diagnostic, len(host.target.gpus) or host.thresholds.gpu.count, findings)


def left_nothing_out(level: int, diagnostic: Diagnostic, expected: int | None, findings: Findings) -> None:
    """DCGM exits with 0 even if it skips every test."""
    count = diagnostic.gpu_count
    if count and expected and count < expected:
        message = f"the diagnostic covered {count} of {expected} GPUs"
        findings.add("inconclusive", message, threshold="gpu.count", measured=count, expected=expected)
    listed = {test.key for test in diagnostic.tests}
    if absent := [key for key, since in ESSENTIAL.items() if since <= level and key not in listed]:
        findings.add("inconclusive", f"level {level} did not run its tests of {', '.join(absent)}")
    loads = [test for test in diagnostic.tests if not test.deployment]
    if not any(test.ran for test in loads or diagnostic.tests):
        findings.add("inconclusive", "DCGM skipped every hardware test: this release may not know the GPU model")
        return
    if not loads and not absent:
        findings.add("healthy", "only the software tests ran, which put no load on a GPU")
    for test in loads:
        skipped = test.left_out(diagnostic.gpus)
        if skipped or not test.ran:
            message = f"DCGM skipped the {test.name} test on {', '.join(skipped) if test.ran else 'every GPU'}"
            verdict = "inconclusive" if test.key in ESSENTIAL else "healthy"
            findings.add(verdict, message, evidence=dict.fromkeys(text for _, text in test.info))


def is_as_fast_as_the_others(
    diagnostic: Diagnostic, thresholds: Thresholds, findings: Findings, above: int = 0
) -> None:
    """Figures of the levels up to `above` are in the record already."""
    for measure in (measure for measure in MEASURES if measure.level > above):
        figures = diagnostic.figures(measure)
        for gpu, value in figures.items():
            findings.metric(f"dcgm.{measure.name}", value, measure.unit, component=gpu, better=measure.better)
            others = [figure for other, figure in figures.items() if other != gpu]
            usual = statistics.median(others) if measure.alike and others else 0
            if value < (least := usual * thresholds.dcgm.slowest_gpu / 100):
                message = f"{value:,.0f} {measure.unit} in the {measure.test} test; the other GPUs reach {usual:,.0f}"
                findings.add(
                    "reboot", message, component=gpu, threshold="dcgm.slowest_gpu", measured=value, expected=least
                )


def has_no_incident(run: DcgmRun, health: Health, host: Host, findings: Findings) -> None:
    for incident in health.incidents:
        problem, verdict = incident.problem, verdict_on(incident.problem, host)
        if incident.health == "Warning":
            if not verdict or (verdict == Verdict.REPLACE and not problem.xids):
                verdict = Verdict.MONITOR
        elif not verdict or (verdict.accepted and not problem.overrated):
            verdict = Verdict.INCONCLUSIVE
        report(
            verdict, f"{incident.system} {incident.health.lower()}{run.part(problem.entity)}", problem, host, findings
        )
    if health.error:
        findings.add("inconclusive", f"DCGM's health watches gave no full result: {health.error}")
    elif health.overall != "Healthy" and not health.incidents:
        verdict = Verdict.MONITOR if health.overall == "Warning" else Verdict.INCONCLUSIVE
        findings.add(verdict, f"DCGM's overall health is {health.overall}, with no incident listed")


def violates_no_policy(
    run: DcgmRun, policy: Policy, thresholds: Thresholds, findings: Findings, span: str = "during the diagnostic"
) -> None:
    if policy.errors:
        findings.add("inconclusive", f"could not listen for violations: {policy.errors[0]}", evidence=policy.errors)
    if policy.foreign:
        findings.add("healthy", "another agent's policy is set, so only violations of its conditions were heard")
    limits = {
        "retired pages": ("dcgm.retired_pages", thresholds.dcgm.retired_pages - 1, "retired pages", Verdict.REPLACE),
        "temperature": ("dcgm.temperature", thresholds.dcgm.temperature, "C", Verdict.MONITOR),
        "power": ("dcgm.power", policy.watts, "W", Verdict.MONITOR),
    }
    for violation in policy.violations:
        kind, value, gpu, lines = violation.kind, violation.value, violation.gpu, violation.lines
        when = f"{span}{run.part(gpu)}"
        if kind in limits:
            key, most, unit, verdict = limits[kind]
            if most is not None and value > most:
                message = f"{value} {unit} {when}; at most {most} are expected"
                findings.add(
                    verdict, message, component=gpu, evidence=lines, threshold=key, measured=value, expected=most
                )
        elif kind == "Xid":
            known = xid.lookup(value, thresholds)
            message = f"Xid {value} {when}: {known.meaning}"
            findings.add(known.verdict, message, component=gpu, evidence=lines)
        elif kind == "double-bit ECC errors":
            findings.add("reboot", f"{kind}: {value} seen {when}", component=gpu, evidence=lines)
        elif violation.rose:
            verdict = Verdict.REBOOT if kind == NVLINK_RECOVERY else Verdict.MONITOR
            findings.add(verdict, f"{kind} rose to {value} {when}", component=gpu, evidence=lines)


def verdict_on(problem: Problem, host: Host) -> Verdict | None:
    """None for a message that is not known."""
    verdicts = [xid.lookup(code, host.thresholds).verdict for code in problem.xids]
    for code in problem.ids:
        links = host.thresholds.nvlink.links
        unbridged = not has_switches(host) and (links == 0 or problem.links_down >= SMALLEST_BRIDGE)
        if code == NVLINK_DOWN and unbridged:
            # Where the profile has a number of links, they are counted against that.
            verdicts.append(Verdict.MONITOR if links is None else Verdict.HEALTHY)
        else:
            verdicts.append(problem.verdict_of(code, host.thresholds.nvlink.errors))
    return max(verdicts, default=None)


def report(verdict: Verdict, source: str, problem: Problem, host: Host, findings: Findings) -> None:
    printed = "" if problem.printed_id is None else f", error {problem.printed_id}"
    # With a threshold named, the same error on most like nodes is put down to their set-up or this release of DCGM.
    shared = f"DCGM error {problem.ids[0]}" if verdict.condemns and problem.ids and not host.from_file else ""
    message = f"{source}{printed}: {problem.text}"
    findings.add(verdict, message, component=problem.entity, threshold=shared)
