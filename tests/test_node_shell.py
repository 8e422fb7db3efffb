"""The node's side of a read, on this machine: with bash, and with `sh` alone."""

import os
import shutil
from contextlib import closing
from pathlib import Path

import pytest
from bed.sshd import wait_until

from nodeproof.model.command import Command
from nodeproof.transport.base import Context, unique_id
from nodeproof.transport.process import LocalLink
from nodeproof.transport.remote import RemoteShell


class CountingLink(LocalLink):
    def __init__(self):
        self.streams = []

    def start(self, script):
        self.streams.append(super().start(script))
        return self.streams[-1]


@pytest.fixture(params=["bash", "sh"])
def link(request, monkeypatch, tmp_path):
    if request.param == "sh":
        for program in ("sh", "timeout", "head", "sleep", "cat", "uname"):
            (tmp_path / program).symlink_to(shutil.which(program))
        monkeypatch.setenv("PATH", str(tmp_path))
    return CountingLink()


@pytest.fixture
def shell(link):
    with closing(RemoteShell("here", link, Context(unique_id("test")))) as shell:
        yield shell


def has_ended(pid):
    try:
        return Path(f"/proc/{pid.strip()}/stat").read_text().rpartition(") ")[2][0] == "Z"
    except OSError:
        return True


def test_each_command_has_its_own_output_and_status_in_one_session(shell, link):
    cases = [
        (Command(script="uname -n"), (0, f"{os.uname().nodename}\n", "")),
        (Command(script="printf é; printf no >&2; exit 3"), (3, "é", "no")),
        (Command(script="cat", stdin="given ü\n" * 50_000), (0, "given ü\n" * 50_000, "")),
        (Command(script="cat"), (0, "", "")),
        (Command(script="kill -KILL $$"), (137, "", "")),
        (Command(script="kill -USR1 0"), (138, "", "")),
        (Command(script='echo "$child$boot$code$NODEPROOF_SHELL"; exit 124'), (124, "\n", "")),
    ]

    for _ in range(2):
        results = list(shell.read([command for command, _ in cases]))

        assert [(one.exit_code, one.stdout, one.stderr) for one in results] == [expected for _, expected in cases]
        assert not any(one.failure for one in results)
    assert "not found" in next(shell.read([Command(script="leave now")])).stderr
    assert len(link.streams) == 1


def test_a_deadline_ends_a_command_whole_and_spares_the_next(shell):
    scripts = ("sleep 100", "trap 'exit 0' TERM; sleep 100 & wait", "trap '' TERM; sleep 100")
    late = [Command(script=script, timeout=0.3) for script in scripts]

    *results, left, after = shell.read([*late, Command(script="sleep 100 & echo $!"), Command(script="sleep 0.7")])

    assert [(one.failure, one.stderr) for one in results] == [("timeout", "")] * 3
    assert (after.exit_code, after.stderr) == (0, "")
    wait_until(lambda: has_ended(left.stdout))


def test_a_command_ends_with_its_connection_and_a_dead_session_is_replaced(shell, link, tmp_path):
    pid = tmp_path / "pid"
    reading = shell.read([Command(script="true"), Command(script=f"echo $$ >{pid}; exec sleep 100")])
    next(reading)
    wait_until(lambda: pid.exists() and pid.read_text())
    reading.close()
    wait_until(lambda: has_ended(pid.read_text()))

    next(shell.read([Command(script="true")]))
    link.streams[-1].process.kill()

    assert next(shell.read([Command(script="echo again")])).stdout == "again\n"
