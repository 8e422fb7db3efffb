"""The transport for a real machine: POSIX shell scripts over any link."""

import hashlib
import random
import re
import shlex
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import closing, suppress

from msgspec.structs import replace

from nodeproof.model.command import OUTPUT_LIMIT, RESTARTED, Command, Result, failed, timed_out
from nodeproof.model.text import last_line, one_line
from nodeproof.transport.base import Context, Link, LinkError, Refused
from nodeproof.transport.frames import Broken, Frame, Frames, assign, source

_LOGIN_SECONDS = 45
"""For the user's shell start-up files."""
_SILENCE_SECONDS = 40
"""Past a read's deadline, or since a job's last sign of life, before the connection counts as dead."""
_ATTEMPTS = 8
"""At a first connection that the server drops."""
_SENDINGS = 3
"""Of a script whose connection keeps being cut."""
_OUTAGE_SECONDS = 600
"""The longest wait for a node that went away while it ran a job."""
_WINDING_UP_SECONDS = 180
"""Past a job's deadline, for its wrapper to end it and undo its changes."""
_LONGEST_ABSENCE_SECONDS = 30
"""Between looks at a job, where there are too few open files to stay connected."""
_TIMED_OUT = (124, 137)

_READS, _FOLLOW = source("reads.sh"), source("follow.sh")
_FIND, _ATTACH, _DISCARD = (source(f"job_{part}.sh") for part in ("find", "attach", "discard"))
_WRAPPER = source("job_wrapper.sh")
_STOPPED = failed("stopped", "the run was stopped")
_PLAIN = re.compile(r"([a-z/][\w./-]*)(?: +[\w./:,=%+@-]+)* *", re.ASCII)
_WORDS = """
    alias bg bind break builtin caller case cd chdir command compgen complete continue coproc declare dirs disown do
    done echo elif else enable esac eval exec exit export false fc fg fi for function getopts hash help history if
    in jobs kill let local logout mapfile popd printf pushd pwd read readarray readonly return select set shift
    shopt source suspend test then time times trap true type typeset ulimit umask unalias unset until wait while
    clock leave mark run
"""
_SHELL_WORDS = frozenset(_WORDS.split())
"""Starting a shell costs a node as much as a quick command does, so a program with plain arguments gets none."""
_CUT = re.compile(r"^$|^mux_client|Connection .*(closed|reset)|Broken pipe")
"""What is said last when it is the connection that ended, not the shell."""


class RemoteShell:
    def __init__(
        self, name: str, link: Link, context: Context, launcher: Callable[[float], Link] | None = None
    ) -> None:
        """If a job must start through another link, `launcher` gives it, for a job of up to so many seconds."""
        self._launcher = launcher or (lambda _: link)
        self._name = name
        self._link = link
        self._context = context
        self._halt = context.halt
        self._hung_mount = ""
        """Once a job folder's place has hung, each further look would be one more process that cannot be killed."""

    def read(self, commands: Sequence[Command]) -> Iterator[Result]:
        """A command that loses its connection is sent again, unless the node has restarted: that may be its doing."""
        waiting, sendings, same_boot = deque(commands), 0, ""
        hung: set[str] = set()
        while waiting:
            settings = assign(same_boot=same_boot, hung=f" {''.join(f'{device} ' for device in hung)}")
            try:
                frames, boot_id = self._open(settings + _READS + "".join(map(_call, waiting)), self._halt)
            except LinkError as error:
                yield from [self._lost(error)] * len(waiting)
                return
            sendings += 1
            with closing(frames):
                if same_boot not in ("", boot_id):
                    yield from [replace(RESTARTED, boot_id=boot_id)] * len(waiting)
                    return
                same_boot = boot_id
                while waiting:
                    try:
                        frame = frames.next(waiting[0].timeout + _SILENCE_SECONDS, self._halt)
                    except Broken as broken:
                        if broken.how in ("ended", "silent"):
                            self._drop()
                            if sendings < _SENDINGS:
                                break
                        sendings = 0
                        yield _cut_short(waiting.popleft(), broken)
                        break
                    command, sendings = waiting.popleft(), 1
                    result = _read_result(command, frame, boot_id)
                    if command.device and result.failure == "timeout":
                        hung.add(command.device)
                    yield result

    def load(self, command: Command) -> Result:
        began = last_heard = 0.0
        longest = command.timeout + _WINDING_UP_SECONDS
        cuts = 0
        if self._hung_mount:
            return _refusal(command, "not-run", self._hung_mount)
        while True:
            trouble, pause = "", random.uniform(1, 3)
            try:
                script = self._job_script(command, may_start=not began)
                link = self._link if began else self._launcher(longest)
                frames, boot_id = self._open(script, self._halt, patient=not began, link=link)
                with closing(frames):
                    while (frame := frames.next(_SILENCE_SECONDS, self._halt)).words[0] != "end":
                        last_heard = time.monotonic()
                        began = began or last_heard
                        if frame.words[0] == "running" and last_heard > began + longest:
                            return failed("timeout", timed_out(command))
                        if frame.words[0] == "running" and link.awaited:
                            pause += min((last_heard - began) / 5, _LONGEST_ABSENCE_SECONDS)
                            break
                    else:
                        if frame.words[1] == "hung" and not began:
                            self._hung_mount = one_line(_text(frame.stdout))
                        return _job_result(command, frame._replace(words=frame.words[1:]), boot_id)
            except LinkError as error:
                if not began:
                    return self._not_started(command, error)
                trouble = str(error)
            except Broken:
                trouble, cuts = "the connection dropped", cuts + 1
                self._drop()
            if self._halt.wait(pause):
                return _STOPPED
            # A node that comes back only to cut the connection again must not be followed for ever.
            until = min(began + longest + self._context.patience, last_heard + _OUTAGE_SECONDS)
            if trouble and (time.monotonic() > until if began else cuts >= _ATTEMPTS):
                return failed("lost", f"lost the node while it ran {command.tool}: {trouble}")

    def follow(self, command: Command, stop: threading.Event) -> Iterator[Result]:
        """Each report of a command that keeps running, until it ends or the connection does."""
        script = assign(script=command.script, undo=command.undo, seconds=f"{command.timeout:.0f}") + _FOLLOW
        try:
            frames, boot_id = self._open(script, stop, patient=False)
        except LinkError:
            return
        with closing(frames), suppress(Broken):
            while not self._link.awaited:  # Where connections are rationed, none can be kept.
                frame = frames.next(command.timeout + _SILENCE_SECONDS, stop)
                yield Result(exit_code=0, stdout=_text(frame.stdout), boot_id=boot_id, started=time.time())

    def discard(self, command: Command) -> bool:
        if self._hung_mount:
            return True  # No job has started since.
        script = assign(job=self._job(command), run=self._context.run_id) + _FIND + _DISCARD
        for _ in range(_SENDINGS):
            try:
                frames, _boot_id = self._open(script, None)
                with closing(frames):
                    return frames.next(2 * _SILENCE_SECONDS, None).words == ["end"]
            except LinkError:
                break
            except Broken:
                self._link.close()
        return False

    def close(self) -> None:
        self._link.close()

    @property
    def _reached(self) -> bool:
        return self._name in self._context.answered

    def _open(
        self, script: str, halt: threading.Event | None, *, patient: bool = True, link: Link | None = None
    ) -> tuple[Frames, str]:
        """Start a script, and give the node's boot id."""
        attempt, until = 0, 0.0
        while True:
            if halt and halt.is_set():
                raise LinkError(_STOPPED.cause)
            try:
                return self._greet(link or self._link, script, halt)
            except Refused:
                raise
            except LinkError as error:
                attempt, until = attempt + 1, until or time.monotonic() + self._context.patience
                # A node that has answered before may only be restarting its sshd, or be behind a switch that is.
                expected = patient and self._reached and time.monotonic() < until and not self._halt.is_set()
                if not expected and attempt >= (_ATTEMPTS if error.transient else 3 if self._reached else 1):
                    raise
            (halt or threading.Event()).wait(random.uniform(0.5, 1) * min(0.25 * 2**attempt, 4))

    def _greet(self, link: Link, script: str, halt: threading.Event | None) -> tuple[Frames, str]:
        frames = Frames(link, script)
        try:
            hello = frames.next(_LOGIN_SECONDS, halt)
        except Broken as broken:
            frames.close()
            self._drop()
            said = last_line(_text(broken.stderr or broken.stdout))
            if broken.how == "silent":
                raise LinkError(f"its shell did not start within {_LOGIN_SECONDS} s") from None
            if broken.how == "flood":
                raise LinkError(f"its shell's start-up files print without end: {said}") from None
            cut = bool(_CUT.search(said))
            raise LinkError(f"its shell ended at once: {said or 'no message'}", transient=cut) from None
        self._context.answered.add(self._name)
        return frames, hello.words[-1]

    def _drop(self) -> None:
        """Forget a connection that may be dead. A halted run keeps it, to stop its jobs with."""
        if not self._halt.is_set():
            self._link.close()

    def _lost(self, error: LinkError) -> Result:
        if self._halt.is_set():
            return _STOPPED
        return failed("lost", f"{'lost the node' if self._reached else 'cannot connect'}: {error}")

    def _not_started(self, command: Command, error: LinkError) -> Result:
        if not isinstance(error, Refused) or error.failure == "lost":
            return self._lost(error)
        return _refusal(command, error.failure, str(error))

    def _job(self, command: Command) -> str:
        digest = hashlib.sha256(f"{self._context.run_id}\0{self._name}\0{command.key}".encode())
        return f"nodeproof-job-{digest.hexdigest()[:24]}"

    def _job_script(self, command: Command, *, may_start: bool) -> str:
        settings = assign(
            job=self._job(command),
            may_start=int(may_start),
            run=self._context.run_id,
            seconds=f"{command.timeout:.2f}",
            limit=OUTPUT_LIMIT,
            wrapper=_WRAPPER,
            script=command.script,
            stdin=command.stdin,
            guard=command.guard,
            undo=command.undo,
        )
        return settings + _FIND + _ATTACH


def _call(command: Command) -> str:
    plain = _PLAIN.fullmatch(command.script)
    program = plain[1] if plain and plain[1] not in _SHELL_WORDS else ""
    return shlex.join(["run", f"{command.timeout:.2f}", command.device, command.script, command.stdin, program]) + "\n"


def _text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def _cut_short(command: Command, broken: Broken) -> Result:
    if broken.how == "halted":
        return _STOPPED
    if broken.how == "flood":
        return _flood(command, broken.stdout, broken.stderr)
    return failed("lost", f"lost the connection {_SENDINGS} times while the node ran {command.tool}")


def _read_result(command: Command, frame: Frame, boot_id: str) -> Result:
    if frame.words == ["held"]:
        return failed("not-run", f"{command.tool} was not run: an earlier {command.device} command hung")
    result = _result(command, frame, boot_id)
    if command.device and result.exit_code in _TIMED_OUT and not result.failure:
        return replace(result, failure="timeout", cause=f"{command.tool} got no answer from {command.device}")
    return result


def _flood(command: Command, stdout: bytes, stderr: bytes) -> Result:
    result = failed("flood", f"{command.tool} printed more than {OUTPUT_LIMIT >> 20} MiB and was ended")
    return replace(result, stdout=_text(stdout[:65536]), stderr=_text(stderr[:65536]))


def _result(command: Command, frame: Frame, boot_id: str) -> Result:
    if max(len(frame.stdout), len(frame.stderr)) >= OUTPUT_LIMIT:
        return _flood(command, frame.stdout, frame.stderr)
    status, seconds = int(frame.words[1]), round(float(frame.words[3]) - float(frame.words[2]), 2)
    result = Result(
        exit_code=status,
        stdout=_text(frame.stdout),
        stderr=_text(frame.stderr),
        seconds=seconds,
        boot_id=boot_id,
    )
    # A command may exit with these by itself, so the clock decides.
    if status in _TIMED_OUT and seconds >= command.timeout - 0.05:
        return replace(result, failure="timeout", cause=timed_out(command))
    return result


def _refusal(command: Command, state: str, why: str) -> Result:
    if state == "busy":
        return failed("busy", f"the node is busy, so {command.tool} left it alone: {why}")
    return failed("not-run", f"cannot run {command.tool}: {why}")


def _job_result(command: Command, frame: Frame, boot_id: str) -> Result:
    state, said = frame.words[0], one_line("; ".join(_text(frame.stdout[:4096]).splitlines()))
    if state == "done":
        return _result(command, frame, frame.words[4])
    if state in ("busy", "not-run", "hung"):
        result = _refusal(command, state, said)
    elif state == "cut":
        result = replace(_result(command, frame, boot_id), failure="not-run")
        result = replace(
            result, cause=result.cause or f"part of the output of {command.tool} was lost: is the disk full?"
        )
    else:
        result = failed("not-run", f"{command.tool} was ended on the node before it finished")
    return replace(result, boot_id=boot_id)
