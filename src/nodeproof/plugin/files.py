"""Fills the run's folder, in part through pytest's JUnit writer and pytest-html."""

import html
import shutil
from collections import Counter
from typing import Any

import pytest
from pytest_metadata.plugin import metadata_key

from nodeproof.engine import manifest
from nodeproof.engine.conclusion import Conclusion
from nodeproof.engine.evidence import Evidence, ResumedEvidence
from nodeproof.engine.settings import Settings
from nodeproof.model.text import user_path
from nodeproof.plugin import internals, selection
from nodeproof.plugin.earlier import Earlier, options_to_keep
from nodeproof.reports import junit, log, metrics, page, results, summary, tickets
from nodeproof.reports.cloudwatch import CloudWatch
from nodeproof.reports.folder import RunFolder

_ROWS = 300
"""pytest-html spends 600 bytes on a row. In a run with more tests, its table has only this many that did not pass."""


class Files:
    """Made before those two plugins are configured."""

    def __init__(self, config: pytest.Config, settings: Settings, earlier: Earlier | None) -> None:
        option = config.option
        self._config = config
        self._settings = settings
        self._earlier = earlier
        self._concluded: Conclusion | None = None
        self._page: Any = None
        self._rows = 0
        self._dropped: Counter[str] = Counter()
        self._cloudwatch = CloudWatch(option.cloudwatch) if option.cloudwatch else None
        resumed = earlier.folder if earlier and earlier.use == "resume" else None
        chosen = str(resumed) if resumed else option.report_dir
        self.folder = RunFolder(config.invocation_params.dir, chosen, settings.run_id, resumed=bool(resumed))
        config.add_cleanup(self.folder.release)
        self._copies = {"junit.xml": option.xmlpath, "report.html": option.htmlpath}
        option.xmlpath = str(self.folder.path / "junit.xml")
        option.htmlpath = str(self.folder.path / "report.html")
        option.self_contained_html = True
        option.css = [str(page.STYLES), *option.css]

    def begin(self) -> Evidence:
        settings, earlier = self._settings, self._earlier
        self._config.stash[metadata_key].clear()  # It holds variables of the CI system, which may be secret.
        asked = manifest.Manifest(
            id=settings.run_id,
            started=settings.started,
            simulated=settings.simulated,
            options=options_to_keep(self._config),
            thresholds=settings.site_thresholds,
            thresholds_name=settings.site_thresholds_name,
            paths=selection.paths(self._config),
            targets=settings.targets,
            inherited=settings.inherited,
            earlier_thresholds=settings.earlier_thresholds,
        )
        carried = list(settings.inherited.carried)
        if earlier and earlier.use == "resume":
            evidence: Evidence = ResumedEvidence(self.folder.path, [t.name for t in settings.targets], carried)
        else:
            evidence = Evidence(self.folder.path)
        if earlier and earlier.use == "retest":
            old = Evidence(earlier.folder)
            for name in carried:
                evidence.copy_from(old, name)
        manifest.write(asked, self.folder.path)
        self.folder.mark_latest()
        return evidence

    def write(self, concluded: Conclusion) -> None:
        self._concluded = concluded
        record, folder = concluded.record, self.folder.path
        internals.describe_junit_suite(
            self._config, junit.suite_name(record), junit.suite_properties(record, concluded.outcomes)
        )
        results.write(record, folder)
        concluded.fleet.write(folder)
        log.write(record, concluded.outcomes, folder)
        for report in (junit, metrics, summary, tickets):
            report.write(record, folder)

    def send_log(self) -> None:
        """Raises `ServiceError`."""
        if self._cloudwatch:
            log.send(self.folder.path, self._cloudwatch)

    def write_copies(self) -> None:
        """To the places given with `--junitxml` and `--html`."""
        for name, wanted in self._copies.items():
            copy = self._config.invocation_params.dir / user_path(wanted or name)
            if wanted and copy.resolve() != (self.folder.path / name).resolve():
                copy.parent.mkdir(parents=True, exist_ok=True)
                shutil.copyfile(self.folder.path / name, copy)

    def pytest_html_report_title(self, report: Any) -> None:
        self._page = report
        report.title = f"nodeproof {self._settings.run_id}{' (SIMULATED)' * self._settings.simulated}"

    def pytest_html_results_table_row(self, report: pytest.TestReport, cells: list[str]) -> None:
        # pytest-html puts the test's id into the page as it is.
        cells[1] = f'<td class="col-testId">{html.escape(report.nodeid)}</td>'
        if report.passed and report.when != "call":
            return
        if self._concluded and len(self._concluded.outcomes) > _ROWS:
            self._rows += report.failed
            if not report.failed or self._rows > _ROWS:
                cells.clear()
                self._dropped["error" if report.failed and report.when != "call" else report.outcome] += 1

    def pytest_html_results_table_html(self, data: list[str]) -> None:
        data[:] = [text if len(text) < 4000 else text[:4000].rpartition("&")[0] or text[:4000] for text in data[:3]]

    def pytest_html_results_summary(self, prefix: list[str]) -> None:
        for outcome, count in self._dropped.items():  # A dropped row is dropped from the counts too.
            self._page.outcomes[outcome]["value"] += count
        if self._concluded:
            prefix.append(page.render(self._concluded.record, abridged=bool(self._dropped)))
