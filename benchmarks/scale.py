"""Large simulated fleets, beside a small one and beside the first release."""

import re
import tempfile
from collections.abc import Mapping
from pathlib import Path

from measuring import BIN, Cost, first_release, hold, measure
from report import chromium, seconds_to_use


def _run(count: int, level: str, folder: Path, env: Mapping[str, str] | None = None) -> tuple[Cost, int]:
    """What it cost, and how many checks it ran."""
    argv = [BIN / "nodeproof", "run", f"--nodes=sim:p5.48xlarge:{count}", f"--level={level}", "-n2"]
    cost = measure(argv, folder, env=env)
    return cost, int(re.findall(r"([\d,]+) tests to run", (folder / "output.txt").read_text())[0].replace(",", ""))


def deep() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (small, _), (large, tests) = _run(102, "deep", folder), _run(1024, "deep", folder)
        first, first_tests = _run(1024, "deep", folder, first_release(folder))
    hold("102 nodes", small.seconds, "s")
    hold(f"1,024 nodes, {tests} checks", large.seconds, "s")
    hold(f"the first release, {first_tests} checks", first.seconds, "s")
    hold("1,024 / 102", large.seconds / small.seconds, "times", 12)
    hold("for each check / the first release", large.seconds / tests / (first.seconds / first_tests), "times", 1)
    hold("memory of all processes", large.megabytes / 1024, "GB", 2)


def passive() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        (small, _), (large, _) = _run(512, "passive", folder), _run(4096, "passive", folder)
        page = folder / "reports/latest/report.html"
        with chromium() as browser:
            size, seconds = page.stat().st_size, seconds_to_use(browser, page, "[data-ready]")
    hold("512 nodes", small.seconds, "s")
    hold("4,096 nodes", large.seconds, "s")
    hold("4,096 / 512", large.seconds / small.seconds, "times", 9.6)
    hold("memory of all processes", large.megabytes / 1024, "GB", 2)
    hold("the page", size / 1e6, "MB")
    hold("it is usable after", seconds, "s")
