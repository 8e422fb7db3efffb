"""What a node's frames say of a command."""

from msgspec.structs import replace

from nodeproof.model.command import OUTPUT_LIMIT, Command, Result, failed, timed_out
from nodeproof.model.text import one_line
from nodeproof.transport.frames import Broken, Frame

STOPPED = failed("stopped", "the run was stopped")
_TIMED_OUT = (124, 137)


def text(data: bytes) -> str:
    return data.decode(errors="backslashreplace")


def cut_short(command: Command, broken: Broken) -> Result:
    if broken.how == "halted":
        return STOPPED
    if broken.how == "flood":
        return _flood(command, broken.stdout, broken.stderr)
    return failed("lost", f"lost the connection again and again while the node ran {command.tool}")


def of_read(command: Command, frame: Frame, boot_id: str) -> Result:
    if frame.words == ["late"]:
        frame = frame._replace(words=["done", "124", "0", str(command.timeout)])
    if frame.words[0] == "held":
        return failed("not-run", f"{command.tool} was not run: an earlier {command.device} command hung")
    result = _result(command, frame, boot_id)
    if command.device and result.exit_code in _TIMED_OUT and not result.failure:
        return replace(result, failure="timeout", cause=f"{command.tool} got no answer from {command.device}")
    return result


def _flood(command: Command, stdout: bytes, stderr: bytes) -> Result:
    result = failed("flood", f"{command.tool} printed more than {OUTPUT_LIMIT >> 20} MiB and was ended")
    return replace(result, stdout=text(stdout[:65536]), stderr=text(stderr[:65536]))


def _result(command: Command, frame: Frame, boot_id: str) -> Result:
    if max(len(frame.stdout), len(frame.stderr)) >= OUTPUT_LIMIT:
        return _flood(command, frame.stdout, frame.stderr)
    status, seconds = int(frame.words[1]), round(float(frame.words[3]) - float(frame.words[2]), 2)
    result = Result(
        exit_code=status,
        stdout=text(frame.stdout),
        stderr=text(frame.stderr),
        seconds=seconds,
        boot_id=boot_id,
    )
    # A command may exit with these by itself, so the clock decides.
    if status in _TIMED_OUT and seconds >= command.timeout - 0.05:
        return replace(result, failure="timeout", cause=timed_out(command))
    return result


def refusal(command: Command, state: str, why: str) -> Result:
    if state == "busy":
        return failed("busy", f"the node is busy, so {command.tool} left it alone: {why}")
    return failed("not-run", f"cannot run {command.tool}: {why}")


def of_job(command: Command, frame: Frame, boot_id: str) -> Result:
    state, said = frame.words[0], one_line("; ".join(text(frame.stdout[:4096]).splitlines()))
    if state == "done":
        return _result(command, frame, frame.words[4])
    if state in ("busy", "not-run", "hung"):
        result = refusal(command, state, said)
    elif state == "cut":
        result = replace(_result(command, frame, boot_id), failure="not-run")
        result = replace(
            result, cause=result.cause or f"part of the output of {command.tool} was lost: is the disk full?"
        )
    else:
        result = failed("not-run", f"{command.tool} was ended on the node before it finished")
    return replace(result, boot_id=boot_id)
