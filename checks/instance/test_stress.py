"""The host under load."""

import nodeproof
from nodeproof import Findings, Thresholds
from nodeproof.hardware.host.stress_ng import STRESS, STRESSORS, StressRun

stress = nodeproof.probe(STRESS)


def test_stress(stress: StressRun, thresholds: Thresholds, findings: Findings) -> None:
    """stress-ng loads CPU, memory, disk, fork and context switches for the whole time, and every result is right.

    Verdicts: `replace` when it computes or reads back a wrong result; `inconclusive` when it fails in any other
    way or is cut short
    Thresholds: `stress.seconds`, `stress.memory`, `stress.disk`, `stress.folder`
    Run against: real stress-ng over real SSH; a wrong result only in simulation
    """
    if stress.wrong_results:
        # With a threshold named, the same failure on most nodes is put down to this build of stress-ng.
        message = "stress-ng computed or read back wrong results"
        findings.add("replace", message, evidence=stress.wrong_results, threshold="stress-ng --verify")
    elif stress.exit_code != 0 or stress.errors:
        cause = stress.errors[0] if stress.errors else "no cause given"
        findings.add(
            "inconclusive",
            f"stress-ng did not run in full (exit {stress.exit_code}): {cause}",
            evidence=stress.errors,
        )
    else:
        # stress-ng also exits with 0 when it is cut short.
        for name in STRESSORS:
            ran = stress.stressors.get(name)
            if not ran or ran.seconds < 0.9 * thresholds.stress.seconds:
                message = f"ran for {ran.seconds if ran else 0:.0f} s of {thresholds.stress.seconds}"
                findings.add("inconclusive", message, component=f"{name} stressor")
            else:
                # stress-ng's manual warns that these are no benchmark, so they are not compared across nodes.
                findings.metric(f"stress.{name}", ran.per_second, "bogo ops/s")
