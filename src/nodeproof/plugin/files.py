"""Has pytest's JUnit writer and pytest-html write into the run's folder, and adds the verdicts to the page."""

import html
import shutil
from pathlib import Path
from typing import Any

import pytest

from nodeproof.engine import manifest
from nodeproof.engine.settings import Settings
from nodeproof.model.record import Record
from nodeproof.plugin import internals, selection
from nodeproof.reports import page, results
from nodeproof.reports.folder import RunFolder


class Files:
    """Made before those two plugins are configured."""

    def __init__(self, config: pytest.Config, settings: Settings) -> None:
        option = config.option
        self._config = config
        self._settings = settings
        self._record: Record | None = None
        self.folder = RunFolder(config.invocation_params.dir, option.report_dir, settings.run_id)
        config.add_cleanup(self.folder.release)
        self._copies = {"junit.xml": option.xmlpath, "report.html": option.htmlpath}
        option.xmlpath = str(self.folder.path / "junit.xml")
        option.htmlpath = str(self.folder.path / "report.html")
        option.self_contained_html = True
        option.css = [*option.css, str(page.STYLES)]

    def write_manifest(self) -> None:
        settings, option = self._settings, self._config.option
        asked = manifest.Manifest(
            id=settings.run_id,
            level=settings.level,
            simulated=settings.simulated,
            instance_type=settings.instance_type,
            gate=settings.gate,
            thresholds=settings.site_thresholds,
            paths=selection.paths(self._config),
            keyword=option.keyword,
            markers=option.markexpr,
            deselect=option.deselect or [],
            ignore=[str(Path(path).resolve()) for path in option.ignore or ()],
            targets=settings.targets,
        )
        manifest.write(asked, self.folder.path)

    def write_record(self, record: Record) -> None:
        self._record = record
        run = record.run
        facts = {
            "id": run.id,
            "level": run.level.value,
            "simulated": str(run.simulated).lower(),
            "narrowed": run.narrowed,
        }
        internals.describe_junit_suite(self._config, f"nodeproof{' (SIMULATED)' * run.simulated}", facts)
        results.write(record, self.folder.path)
        self.folder.mark_latest()

    def write_copies(self) -> None:
        """To the places given with `--junitxml` and `--html`."""
        for name, wanted in self._copies.items():
            copy = self._config.invocation_params.dir / Path(wanted or name).expanduser()
            if wanted and copy.resolve() != (self.folder.path / name).resolve():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.folder.path / name, copy)

    def pytest_html_report_title(self, report: Any) -> None:
        report.title = f"nodeproof {self._settings.run_id}{' (SIMULATED)' * self._settings.simulated}"

    def pytest_html_results_summary(self, prefix: list[str]) -> None:
        if self._record:
            prefix.append(page.summary(self._record))

    def pytest_html_results_table_row(self, report: pytest.TestReport, cells: list[str]) -> None:
        """pytest-html puts the test's id into the page as it is."""
        cells[1] = f'<td class="col-testId">{html.escape(report.nodeid)}</td>'
