"""What each release stored still opens. A folder of `formats/` is never changed: a new version gets a new one."""

import json
import shutil
import sqlite3
from contextlib import closing
from pathlib import Path

import pytest

from nodeproof.recovery import journal
from nodeproof.recovery.backend import Stored
from nodeproof.watch.store import Store


@pytest.fixture(params=sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda path: path.name)
def stored(request, tmp_path):
    folder = shutil.copytree(request.param, tmp_path / "stored")
    for dump in folder.glob("*.sql"):
        with closing(sqlite3.connect(dump.with_suffix(".sqlite"))) as database:
            database.executescript(dump.read_text())
    return folder


def test_a_run_and_its_thresholds(stored, operator):
    again = operator.run(stored / "run", program=("nodeproof", "rejudge"))

    before = json.loads((stored / "run/verdicts.json").read_text())["nodes"]
    assert again.verdicts == {node["name"]: node["verdict"] for node in before}
    assert set(again.verdicts.values()) == {"healthy", "reboot"}


def test_a_history(stored, operator):
    listed = operator.command("nodeproof", "history", "sim-0002", "--history", stored / "history.sqlite")

    assert "Xid 79" in listed.output


def test_a_journal_and_a_mark(stored):
    assert journal.read(stored)["n1"].step == "repair"
    assert Stored.decode((stored / "mark.json").read_text(), "the mark").mark.sent.boot_id == "boot-1"


def test_a_watchs_state(stored):
    store = Store(stored)

    assert [fault.finding.check for fault in store.faults("n1").values()] == ["xid"]
    assert [json.loads(line)["state"] for *_, line in store.pending("webhook", 10)] == ["started"]
    assert store.baselines("n1", "boot-1")["rdma-ports"].stdout == store.log("n1").stdout == "text"
