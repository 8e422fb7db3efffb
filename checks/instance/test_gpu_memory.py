"""The GPUs' memory. NVIDIA takes a GPU back for a flag that its driver sets, not for a count of errors."""

import pytest

import nodeproof
from nodeproof import Findings, Thresholds
from nodeproof.hardware import counted
from nodeproof.hardware.nvidia import GPUS, Gpus

pytestmark = [pytest.mark.gpu, pytest.mark.examines("gpu")]

gpus = nodeproof.probe(GPUS)


def test_gpu_ecc(gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """ECC is on, and no GPU has had an uncorrectable memory error since its last reset.

    Thresholds: `gpu.corrected_errors`
    Run against: captured output, a stand-in library over real SSH, simulation
    Codes:
        gpu.ecc.uncorrectable (reboot): A GPU has had an uncorrectable memory error. `monitor` if it was reset since.
        gpu.ecc.corrected.total (monitor): A GPU has corrected many memory errors since its last reset.
        gpu.ecc.off (monitor): ECC is off, so memory errors go unseen.
    """
    most = thresholds.gpu.corrected_errors
    for gpu in gpus.examine("ECC", findings, even_lost=True):
        if errors := gpu.uncorrected or gpu.lifetime_uncorrected:
            when = "since its last reset, and there should be none" if gpu.uncorrected else "earlier in its life"
            message = gpu.identify(f"{counted(errors, 'uncorrectable ECC error')} {when}")
            verdict = "reboot" if gpu.uncorrected else "monitor"
            findings.add(
                verdict,
                message,
                code="gpu.ecc.uncorrectable",
                kind="event",
                part=gpu.part,
                evidence=gpu.readings("ECC"),
                transient=True,
                reproduce=gpu.query("ECC"),
            )
        if most is not None and gpu.corrected and gpu.corrected > most:
            findings.add(
                "monitor",
                gpu.identify(f"{gpu.corrected} corrected ECC errors since its last reset, over the limit of {most}"),
                code="gpu.ecc.corrected.total",
                part=gpu.part,
                threshold="gpu.corrected_errors",
                measured=gpu.corrected,
                expected=most,
            )
        if gpu.ecc is False:
            message = gpu.identify("ECC is off, so memory errors go unseen: run nvidia-smi -e 1, and reboot")
            findings.add("monitor", message, code="gpu.ecc.off", kind="setting", part=gpu.part)


def test_row_remapping(gpus: Gpus, findings: Findings) -> None:
    """Every bad row of GPU memory has been replaced by a spare.

    Run against: captured output, a stand-in library over real SSH, simulation
    Codes:
        gpu.memory.remap-failed (replace): A GPU could not replace a bad row of memory, or has no spare rows left.
        gpu.memory.unrepairable (replace): The driver marks a GPU's memory as unrepairable.
        gpu.memory.repair-pending (reboot): A bad row, page, memory channel or TPC stays in use until a reset.
    """
    for gpu in gpus.examine("row remapping", findings, even_lost=True):
        rows = f"{counted(gpu.remapped_uncorrectable or 0, 'row')} remapped for uncorrectable errors"
        known = "" if gpu.remapped_uncorrectable is None else f", with {rows}"
        verdict, code = "reboot", "gpu.memory.repair-pending"
        if gpu.remap_failure:
            verdict, code, message = "replace", "gpu.memory.remap-failed", f"row remapping has failed{known}"
        elif gpu.unrepairable:
            verdict, code, message = "replace", "gpu.memory.unrepairable", "the driver marks its memory as unrepairable"
        elif gpu.remap_pending:
            message = f"a row remapping is pending until the next reset{known}"
        elif gpu.repair_pending:
            message = "the repair of a memory channel or a TPC is pending until the next reset"
        elif gpu.remapped_uncorrectable:
            verdict, message = "healthy", rows
        else:
            continue
        findings.add(
            verdict,
            gpu.identify(message),
            code=code,
            kind="event",
            part=gpu.part,
            evidence=gpu.readings("row remapping"),
            transient=verdict != "replace",  # A GPU reset clears a pending repair.
            reproduce=gpu.query("ROW_REMAPPER,ECC"),
        )


def test_retired_pages(gpus: Gpus, thresholds: Thresholds, findings: Findings) -> None:
    """A GPU from before Ampere has retired few pages of its memory, and has none waiting to be retired.

    Thresholds: `gpu.retired_pages`
    Run against: captured output, a stand-in library over real SSH, simulation
    Codes:
        gpu.memory.worn-out (replace): A GPU has retired as many pages of memory as NVIDIA allows.
    """
    limit = thresholds.gpu.retired_pages
    for gpu in gpus.examine("retired pages", findings, even_lost=True):
        pages = gpu.retired_pages
        if limit is not None and pages and pages >= limit:
            findings.add(
                "replace",
                gpu.identify(f"{counted(pages, 'page')} of memory retired, and the limit is {limit}"),
                code="gpu.memory.worn-out",
                part=gpu.part,
                evidence=gpu.readings("retired pages"),
                reproduce=gpu.query("PAGE_RETIREMENT"),
                threshold="gpu.retired_pages",
                measured=pages,
                expected=limit,
            )
        elif gpu.retirement_pending:
            message = gpu.identify("a bad page of memory stays in use until the next reset")
            findings.add(
                "reboot",
                message,
                code="gpu.memory.repair-pending",
                kind="event",
                part=gpu.part,
                evidence=gpu.readings("retired pages"),
                transient=True,
                reproduce=gpu.query("PAGE_RETIREMENT"),
            )


def test_sram_threshold(gpus: Gpus, findings: Findings) -> None:
    """No GPU has had more uncorrectable errors in its caches and registers than NVIDIA allows.

    Run against: captured output, a stand-in library over real SSH, simulation
    Codes:
        gpu.sram-threshold (replace): A GPU is over NVIDIA's threshold of uncorrectable SRAM errors.
    """
    for gpu in gpus.examine("SRAM threshold", findings, even_lost=True):
        if gpu.sram_threshold_exceeded:
            message = gpu.identify("its uncorrectable SRAM errors have exceeded NVIDIA's threshold")
            findings.add(
                "replace",
                message,
                code="gpu.sram-threshold",
                kind="event",
                part=gpu.part,
                evidence=[*gpu.readings("SRAM threshold"), *gpu.readings("ECC")],
                reproduce=gpu.query("ECC"),
            )
