"""Inputs of the kinds that public bug reports hold. `field/index.toml` says what each must give, and why."""

import subprocess
from pathlib import Path

import msgspec
import pytest
from running import BIN, Operator, environment

from nodeproof.engine import saved_nodes
from nodeproof.model.verdict import Verdict

FIELD = Path(__file__).with_name("field")
CASES = msgspec.toml.decode((FIELD / "index.toml").read_text())["case"]


@pytest.fixture(scope="module")
def explained():
    """No two of the files name the same host, so one run serves all those of an instance type."""
    nodes = {}
    for instance_type in {case.get("instance_type") for case in CASES}:
        files = [case["file"] for case in CASES if case.get("instance_type") == instance_type]
        nodes |= Operator(FIELD).explain(*files, *([f"--instance-type={instance_type}"] if instance_type else []))
    return nodes


@pytest.mark.parametrize("case", CASES, ids=[case["file"] for case in CASES])
def test_each_case_is_met(case, explained, monkeypatch):
    monkeypatch.chdir(FIELD)
    nodes = [explained[name] for name in saved_nodes.read([case["file"]]).nodes]
    said = [f"{f['component']} {f['message']}" for node in nodes for f in node["findings"]]
    hosts = [node["name"] for node in nodes if node["name"] != case["file"]]

    assert max(Verdict(node["verdict"]) for node in nodes) in case["verdict"], said
    for words in case.get("must_mention", ()):
        assert words.lower() in " ".join(said + hosts).lower()


def explain(*arguments, stdin=None):
    argv = [BIN / "nodeproof", "explain", *arguments]
    return subprocess.run(argv, cwd=FIELD, env=environment(), input=stdin, capture_output=True, text=True, timeout=120)


def test_standard_input_is_read_and_each_line_is_accounted_for():
    done = explain("-", stdin=(FIELD / "joblog-table-then-ecc.log").read_text())

    assert done.returncode == 1
    assert "stdin: reboot" in done.stdout
    assert "read as nvidia-smi: lines 1-24\n  read as a job's log: lines 25-29" in done.stdout


def test_the_guide_shows_what_the_command_prints():
    guide = (FIELD.parents[1] / "docs" / "explain.md").read_text()
    command, *shown = guide.split("```console\n")[1].partition("```")[0].splitlines()

    printed = explain(*command.split()[3:]).stdout

    assert " ".join(" ".join(shown).split()) in " ".join(printed.split())
