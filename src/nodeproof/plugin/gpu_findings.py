"""What the checks of single GPUs share: which GPUs a check can judge, and findings that name their part."""

from collections.abc import Iterable

import pytest

from nodeproof.engine.findings import Findings
from nodeproof.hardware.nvidia.facts import Gpu, Gpus, Topic
from nodeproof.model.verdict import Verdict


def showing(gpus: Gpus, topic: Topic, findings: Findings, *, even_lost: bool = False) -> list[Gpu]:
    """The GPUs that have a reading. One whose reading failed is `inconclusive`; with none, the check skips."""
    for gpu in gpus.working:
        if topic in gpu.unread:
            report(findings, gpu, Verdict.INCONCLUSIVE, f"its {topic} could not be read: {gpu.unread[topic]}")
    shown = [gpu for gpu in (gpus.devices if even_lost else gpus.working) if gpu.shows(topic)]
    return shown or pytest.skip(f"no GPU shows its {topic}")


def report(
    findings: Findings,
    gpu: Gpu,
    verdict: Verdict | str,
    message: str,
    *,
    evidence: Iterable[str] = (),
    threshold: str = "",
    measured: float | None = None,
    expected: float | None = None,
) -> None:
    findings.add(
        verdict,
        f"{message} ({gpu.identifiers})" if gpu.identifiers else message,
        component=gpu.label,
        evidence=evidence,
        threshold=threshold,
        measured=measured,
        expected=expected,
    )
