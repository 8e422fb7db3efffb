"""`dcgmi diag -j`, in its three shapes: up to 3.2, 3.3, and 4."""

import re
from typing import Any

import msgspec
from msgspec import Struct, field

from nodeproof.hardware.nvidia.dcgm import documents
from nodeproof.hardware.nvidia.dcgm.diagnostic import Diagnostic, Subtest
from nodeproof.hardware.nvidia.dcgm.problem import Problem, gpu_named_in

MARKER = re.compile(r'"DCGM (?:GPU )?Diagnostic"\s*:')


class _Warning(Struct):
    warning: str = ""
    warnings: str = ""
    """The text's key in the Deployment tests of 3.3."""
    error_id: int | None = None
    error_severity: int | None = None


class _Result(Struct):
    status: str
    gpu_ids: str | int = ""
    gpu_id: str | int = ""
    entity_group: str = "GPU"
    entity_id: str | int = ""
    warnings: str | list[_Warning | str | None] = ""
    info: str | list[str] = ""

    @property
    def entities(self) -> list[str]:
        # An error that concerns no GPU has the id -1, signed or not.
        ids = re.findall(r"(?<![\d-])\d{1,4}(?!\d)", f"{self.gpu_ids} {self.gpu_id} {self.entity_id}")
        return [f"{self.entity_group} {number}" for number in ids] or [""]


class _Test(Struct):
    name: str
    results: list[_Result | None] = []
    test_summary: _Result | None = None


class _Category(Struct):
    tests: list[_Test | None] = []
    category: str = ""


class _Main(Struct):
    test_categories: list[_Category | None] = []
    runtime_error: str = ""
    version: str = ""


class _Entity(Struct):
    entity_id: int
    device_id: str = ""
    serial_num: str = ""


class _Group(Struct):
    entity_group: str
    entities: list[_Entity]


class _Report(Struct):
    new: _Main | None = field(name="DCGM Diagnostic", default=None)
    old: _Main | None = field(name="DCGM GPU Diagnostic", default=None)
    version: str = ""
    metadata: dict[str, Any] = {}
    device_ids: list[str] = field(name="GPU Device IDs", default_factory=list)
    serials: dict[str, str] | list[str | None] | None = field(name="GPU Device Serials", default=None)
    entity_groups: list[_Group] = []
    iterations: "list[_Report | None]" = []


def parse(text: str) -> Diagnostic:
    """Several reports, as from `--iterations`, are read as one."""
    found, whole = documents.objects(text, MARKER)
    diagnostic = Diagnostic(error="" if whole else "its report is cut off or damaged")
    for document in found:
        try:
            report = msgspec.convert(document, _Report)
        except (msgspec.ValidationError, UnicodeError, RecursionError) as error:
            diagnostic.error = f"its report has an unknown form: {error}"
            continue
        for each in filter(None, report.iterations or [report]):
            _add(diagnostic, each)
    return diagnostic


def _add(diagnostic: Diagnostic, report: _Report) -> None:
    main = report.new or report.old or _Main()
    diagnostic.version = str(report.metadata.get("version") or report.version or main.version)
    diagnostic.error = main.runtime_error or diagnostic.error
    gpus = [entity for group in report.entity_groups if group.entity_group == "GPU" for entity in group.entities]
    diagnostic.listed_gpus = len(gpus or report.device_ids)
    diagnostic.device_ids = [number.lower() for number in [gpu.device_id for gpu in gpus] or report.device_ids]
    serials = report.serials if isinstance(report.serials, dict) else {}
    diagnostic.serials |= {
        f"GPU {index}": serial for index, serial in serials.items() if re.fullmatch("[0-9]{1,4}", index)
    }
    diagnostic.serials |= {f"GPU {gpu.entity_id}": gpu.serial_num for gpu in gpus if gpu.entity_id >= 0}
    for category in filter(None, main.test_categories):
        diagnostic.tests += [_subtest(test, category.category == "Deployment") for test in category.tests if test]


def _subtest(test: _Test, deployment: bool) -> Subtest:
    subtest = Subtest(test.name, deployment)
    for result in filter(None, test.results):
        for entity in result.entities:
            subtest.statuses.append((entity, result.status.title()))
            # Before DCGM 4, one Deployment result holds the errors of all GPUs, under the last one's id.
            subtest.problems += _problems(result, entity, by_text=not entity or (deployment and result.entity_id == ""))
            lines = [result.info] if isinstance(result.info, str) else result.info
            subtest.info += [(entity, line) for line in lines if line]
    if summary := test.test_summary:
        # From 4.5 on, the summary repeats every GPU's errors.
        known = {problem.text for problem in subtest.problems}
        subtest.problems += [problem for problem in _problems(summary, "", by_text=True) if problem.text not in known]
        if not subtest.statuses or (summary.status == "Fail" and not subtest.failed):
            subtest.statuses.append(("", summary.status))
    return subtest


def _problems(result: _Result, entity: str, *, by_text: bool) -> list[Problem]:
    problems = []
    for entry in filter(None, [result.warnings] if isinstance(result.warnings, str) else result.warnings):
        warning = _Warning(entry) if isinstance(entry, str) else entry
        text = warning.warning or warning.warnings
        named = gpu_named_in(text) if by_text else ""
        problems.append(Problem(text, named or entity, warning.error_id, warning.error_severity))
    return problems
