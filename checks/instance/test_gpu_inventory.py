"""That every GPU and every NVLink is there."""

import pytest

import nodeproof
from nodeproof import Findings, Thresholds
from nodeproof.tools.nvidia.facts import Gpus
from nodeproof.tools.nvidia.query import GPUS

pytestmark = pytest.mark.gpu

gpus = nodeproof.probe(GPUS)


def test_gpu_count(gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """The driver has as many working GPUs as the node should."""
    expected, count = thresholds.gpu.count, len(gpus.working)
    if expected is not None and count != expected:
        verdict = "reboot" if count < expected else "inconclusive"
        findings.add(verdict, f"{count} of {expected} GPUs", threshold="gpu.count", measured=count, expected=expected)


@pytest.mark.nvlink
def test_nvlink_count(gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """Each GPU has all of its NVLinks active."""
    expected = thresholds.nvlink.links
    if expected is None:
        pytest.skip("no number of NVLinks is expected")
    for gpu in gpus.working:
        if gpu.links is None:
            findings.add("inconclusive", "the driver reports no NVLinks", component=gpu.label)
        elif (active := sum(gpu.links.values())) < expected:
            message = f"{active} of {expected} NVLinks are active ({gpu.part})"
            findings.add(
                "reboot",
                message,
                component=gpu.label,
                threshold="nvlink.links",
                measured=active,
                expected=expected,
            )
