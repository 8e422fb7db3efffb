"""The NVIDIA driver's error reports in this boot's kernel log."""

import pytest

import nodeproof
from nodeproof import Findings, Verdict
from nodeproof.tools.kernel import xid
from nodeproof.tools.kernel.log import KERNEL_LOG, KernelLog

pytestmark = pytest.mark.gpu

kernel_log = nodeproof.probe(KERNEL_LOG)


def test_xid(kernel_log: KernelLog, findings: Findings) -> None:
    """No Xid of this boot calls for a reset or a repair."""
    for event in xid.find(kernel_log):
        verdict, meaning = xid.CODES.get(event.code, (Verdict.MONITOR, "see NVIDIA's Xid catalog"))
        message = f"Xid {event.code}, {meaning} ({len(event.entries)} times)"
        findings.add(verdict, message, component=f"GPU {event.pci}", evidence=[entry.line for entry in event.entries])
