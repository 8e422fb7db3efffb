"""`--level deep` on 1,024 simulated nodes, beside 102, and beside as many empty tests."""

import re
import tempfile
from pathlib import Path

from measuring import BIN, Cost, hold, measure


def _deep(count: int, folder: Path) -> Cost:
    return measure([BIN / "nodeproof", "run", f"--nodes=sim:p5.48xlarge:{count}", "--level=deep", "-n2"], folder)


def main() -> None:
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        small, large = _deep(102, folder), _deep(1024, folder)
        tests = int(re.findall(r"([\d,]+) tests to run", (folder / "output.txt").read_text())[0].replace(",", ""))
        empty = f"import pytest\n@pytest.mark.parametrize('n', range({tests}))\ndef test_empty(n):\n    pass\n"
        (folder / "test_empty.py").write_text(empty)
        reports = ["--junitxml=junit.xml", "--html=report.html"]
        bare = measure([BIN / "pytest", "-q", "-n2", *reports, "test_empty.py"], folder)
    hold("102 nodes", small.seconds, "s")
    hold("1,024 nodes", large.seconds, "s")
    hold(f"{tests} empty tests", bare.seconds, "s")
    hold("1,024 / 102", large.seconds / small.seconds, "times", 12)
    hold("1,024 / empty tests", large.seconds / bare.seconds, "times", 3)
    hold("memory of all processes", large.megabytes / 1024, "GB", 1.5)
