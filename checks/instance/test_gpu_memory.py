"""The GPUs' memory. NVIDIA takes a GPU back for a flag that its driver sets, not for a count of errors."""

import pytest

import nodeproof
from nodeproof import Findings, Thresholds
from nodeproof.hardware.nvidia.facts import Gpus
from nodeproof.hardware.nvidia.query import GPUS
from nodeproof.model.text import counted
from nodeproof.plugin.gpu_findings import report, showing

pytestmark = pytest.mark.gpu

gpus = nodeproof.probe(GPUS)


def test_gpu_ecc(gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """ECC is on, and no GPU has had an uncorrectable memory error since its last reset.

    Verdicts: `reboot` when one has; `monitor` when it had one earlier in its life, has many corrected errors, or has
    ECC off
    Thresholds: `gpu.corrected_errors`
    Run against: captured output, a stand-in library over real SSH, simulation
    """
    most = thresholds.gpu.corrected_errors
    for gpu in showing(gpus, "ECC", findings, even_lost=True):
        if gpu.uncorrected:
            errors = counted(gpu.uncorrected, "uncorrectable ECC error")
            report(findings, gpu, "reboot", f"{errors} since its last reset, and there should be none")
        elif gpu.lifetime_uncorrected:
            errors = counted(gpu.lifetime_uncorrected, "uncorrectable ECC error")
            report(findings, gpu, "monitor", f"{errors} earlier in its life")
        if most is not None and gpu.corrected and gpu.corrected > most:
            message = f"{gpu.corrected} corrected ECC errors since its last reset, over the limit of {most}"
            report(
                findings,
                gpu,
                "monitor",
                message,
                threshold="gpu.corrected_errors",
                measured=gpu.corrected,
                expected=most,
            )
        if gpu.ecc is False:
            report(findings, gpu, "monitor", "ECC is off, so memory errors go unseen")


def test_row_remapping(gpus: Gpus, findings: Findings) -> None:
    """Every bad row of GPU memory has been replaced by a spare.

    Verdicts: `replace` when a remapping failed or the memory is marked unrepairable; `reboot` when a remapping or
    another repair waits for a reset
    Run against: captured output, a stand-in library over real SSH, simulation
    """
    for gpu in showing(gpus, "row remapping", findings, even_lost=True):
        rows = f"{counted(gpu.remapped_uncorrectable or 0, 'row')} remapped for uncorrectable errors"
        if gpu.remap_failure:
            report(findings, gpu, "replace", f"row remapping has failed, with {rows}")
        elif gpu.unrepairable:
            report(findings, gpu, "replace", "the driver marks its memory as unrepairable")
        elif gpu.remap_pending:
            report(findings, gpu, "reboot", f"a row remapping is pending until the next reset, with {rows}")
        elif gpu.repair_pending:
            report(findings, gpu, "reboot", "the repair of a memory channel or a TPC is pending until the next reset")
        elif gpu.remapped_uncorrectable:
            report(findings, gpu, "healthy", rows)


def test_retired_pages(gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """A GPU from before Ampere has retired few pages of its memory, and has none waiting to be retired.

    Verdicts: `replace` when the limit is reached; `reboot` when a retirement is pending
    Thresholds: `gpu.retired_pages`
    Run against: captured output, a stand-in library over real SSH, simulation
    """
    limit = thresholds.gpu.retired_pages
    for gpu in showing(gpus, "retired pages", findings, even_lost=True):
        pages = gpu.retired_pages
        if limit is not None and pages and pages >= limit:
            message = f"{counted(pages, 'page')} of memory retired, and the limit is {limit}"
            report(findings, gpu, "replace", message, threshold="gpu.retired_pages", measured=pages, expected=limit)
        elif gpu.retirement_pending:
            report(findings, gpu, "reboot", "a bad page of memory stays in use until the next reset")


def test_sram_threshold(gpus: Gpus, findings: Findings) -> None:
    """No GPU has had more uncorrectable errors in its caches and registers than NVIDIA allows.

    Verdicts: `replace` when the driver's flag is set
    Run against: captured output, a stand-in library over real SSH, simulation
    """
    for gpu in showing(gpus, "SRAM threshold", findings, even_lost=True):
        if gpu.sram_threshold_exceeded:
            report(findings, gpu, "replace", "its uncorrectable SRAM errors have exceeded NVIDIA's threshold")
