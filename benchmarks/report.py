"""The size of the reports for 512 deep-tested nodes, and how soon the page is usable, beside pytest-html's own."""

import contextlib
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Iterator
from pathlib import Path

from measuring import hold
from playwright.sync_api import Browser, sync_playwright

NODES = 512

# A plugin that makes every check err, each with a long message of its own that does not compress.
_EVERY_CHECK_ERRS = """
import secrets, pytest
@pytest.hookimpl(tryfirst=True)
def pytest_pyfunc_call():
    raise RuntimeError(secrets.token_hex(150))
"""


def nodeproof(folder: Path, name: str, *more: str) -> Path:
    arguments = [f"--nodes=sim:p5.48xlarge:{NODES}", "--level=deep", f"--report-dir={name}", *more]
    subprocess.run([sys.executable, "-m", "pytest", *arguments], cwd=folder, capture_output=True)
    return folder / name


def plain_pytest_html(folder: Path, tests: int) -> Path:
    source = f"import pytest\n@pytest.mark.parametrize('n', range({tests}))\ndef test_empty(n): pass\n"
    (folder / "test_empty.py").write_text(source)
    arguments = ["test_empty.py", "--html=peer/report.html", "--self-contained-html", "--junitxml=peer/junit.xml"]
    subprocess.run([sys.executable, "-m", "pytest", *arguments], cwd=folder, capture_output=True, check=True)
    return folder / "peer"


@contextlib.contextmanager
def chromium() -> Iterator[Browser]:
    with sync_playwright() as playwright:
        offline = ["--host-resolver-rules=MAP * ~NOTFOUND"]
        yield playwright.chromium.launch(executable_path=shutil.which("chromium"), args=offline)


def seconds_to_use(browser: Browser, report: Path, ready: str) -> float:
    times = []
    for _ in range(5):
        page = browser.new_page()
        began = time.perf_counter()
        page.goto(report.as_uri(), timeout=300_000)
        page.wait_for_selector(ready, timeout=300_000)
        times.append(time.perf_counter() - began)
        page.close()
    return statistics.median(times)


def main() -> None:
    checks = str(Path(__file__).resolve().parents[1] / "checks")
    with tempfile.TemporaryDirectory() as temporary:
        folder = Path(temporary)
        (folder / "errs.py").write_text(_EVERY_CHECK_ERRS)
        runs = {
            "Healthy": nodeproof(folder, "healthy", checks),
            "Every check errs": nodeproof(folder, "errors", checks, "-p", "errs"),
        }
        peer = plain_pytest_html(folder, NODES)  # With a row for each check, its page takes minutes to open.
        with chromium() as browser:
            peer_seconds = seconds_to_use(browser, peer / "report.html", "#results-table .collapsible")
            hold(f"pytest-html's page of {NODES} empty tests is usable after", peer_seconds, "s")
            for name, run in runs.items():
                seconds = seconds_to_use(browser, run / "report.html", "[data-ready]")
                hold(f"{name}: usable after", seconds, "s", 2)
                hold("the same / pytest-html", seconds / peer_seconds, "times")
                hold("report.html", (run / "report.html").stat().st_size / 1e6, "MB", 5)
                hold("junit.xml", (run / "junit.xml").stat().st_size / 1e6, "MB", 30)
