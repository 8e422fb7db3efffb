"""One load: `dcgmi diag`, with health watches set and policy violations listened for while it runs."""

import functools
import re
import shlex
from dataclasses import dataclass, field, replace
from importlib.resources import files

from nodeproof.hardware.base import Host, Program, Tool, completed, sections, unreadable
from nodeproof.hardware.nvidia.dcgm import diag_json, diag_table, health, policy
from nodeproof.hardware.nvidia.dcgm.diagnostic import Diagnostic
from nodeproof.hardware.nvidia.dcgm.health import Health
from nodeproof.hardware.nvidia.dcgm.policy import Policy
from nodeproof.hardware.nvidia.facts import Gpu, pci_address
from nodeproof.model.command import Command, Result
from nodeproof.model.text import last_line, one_line
from nodeproof.model.verdict import Level

_FOLDERS = ("/usr/local/dcgm/bin", "/usr/local/nvidia/bin")
_DCGMI = Program("dcgmi", "install NVIDIA's datacenter-gpu-manager package", _FOLDERS)
_HELPERS = [Program(name, "", _FOLDERS) for name in ("nv-hostengine", "nv-fabricmanager", "nvidia-smi")]

_USUAL_SECONDS = {1: 30, 2: 630, 3: 2100, 4: 8100}
"""On eight GPUs. Those of levels 2 and 4 are from the health check in aws-samples/awsome-distributed-training."""
_SET_UP_SECONDS = 240

_DIAG_REFUSAL = re.compile(
    r"Error: (?:Unable to complete diagnostic|Diagnostic c(?:an|ould) |Unable to start an embedded host engine).*"
)
_HEALTH_REFUSAL = re.compile(
    r"Error: (?:Health watches not enabled|Unable to \w+ health watches|Unable to connect to host engine).*"
)
_MARKERS = (diag_json.MARKER, diag_table.MARKER, health.MARKER, _DIAG_REFUSAL, _HEALTH_REFUSAL)


@dataclass
class DcgmRun:
    """A part is None if a saved file does not show it."""

    diagnostic: Diagnostic | None
    health: Health | None
    policy: Policy | None = None
    level: int = 0
    """The level that was asked for. 0 for a saved file."""
    exit_code: int = 0
    watched: float | None = None
    """For how many seconds the health watches were set."""
    changes: list[str] = field(default_factory=list)
    """What was started or set for the run, or could not be."""
    not_restored: list[str] = field(default_factory=list)
    gpus: dict[str, Gpu] = field(default_factory=dict)
    """By label, as the host engine numbers them."""

    def part(self, entity: str) -> str:
        """What a technician finds it by, in brackets after a space. Empty if nothing is known."""
        serial = self.diagnostic.serials.get(entity, "") if self.diagnostic else ""
        known = replace(self.gpus.get(entity, Gpu(-1)), serial=serial).identifiers
        return f" ({known})" if known else ""


@functools.cache
def _shell(name: str) -> str:
    return (files("nodeproof.hardware.nvidia.dcgm") / f"{name}.sh").read_text(encoding="utf-8")


def has_switches(host: Host) -> bool:
    """From Blackwell on, the NVSwitches of an eight-GPU board are not on the PCI bus."""
    gpu, nvlink = host.thresholds.gpu, host.thresholds.nvlink
    return bool(host.identity.nvswitches or nvlink.switches or ((gpu.count or 0) >= 8 and (nvlink.links or 0) >= 18))


def _common(host: Host) -> str:
    return "".join(program.locate(host) for program in _HELPERS) + _shell("common")


def _with_policy(host: Host) -> str:
    dcgm = host.thresholds.dcgm
    limits = f"pages={dcgm.retired_pages - 1} celsius={dcgm.temperature} power_share={dcgm.power}\n"
    return limits + _common(host) + _shell("policy")


def _undo(host: Host) -> str:
    return _DCGMI.locate(host) + _common(host) + _shell("undo")


def _listening(host: Host) -> Command:
    """It starts afresh each hour, which bounds its files and lets a passing violation clear."""
    script = _DCGMI.require(host) + _with_policy(host) + _shell("listen")
    return Command(script=script, undo=_undo(host), follows=True, timeout=3600)


def _heard(result: Result) -> DcgmRun:
    parts = sections(completed(result).stdout)
    version = re.search(r"^version=(.*)", parts.get("policy", ""), re.MULTILINE)
    policy = _policy(parts, version[1]) if version else None
    return DcgmRun(None, None, policy, gpus=_gpus(parts.get("discovery", "")))


def _command(host: Host, level: int) -> Command:
    dcgm = host.thresholds.dcgm
    diag = ["dcgmi", "diag", "-r", str(level), *(["-p", dcgm.parameters] if dcgm.parameters else [])]
    settings = (
        f"set -- {shlex.join(diag)}\n"
        f"level={level} switches={int(has_switches(host))} contained={int(host.identity.contained)}\n"
        f"only={shlex.quote(','.join(host.target.gpus))}\n"
    )
    return Command(
        script=_DCGMI.require(host) + settings + _with_policy(host) + _shell("prepare") + _shell("diagnose"),
        undo=_undo(host),
        by_hand=shlex.join(diag),
        seconds=min(_USUAL_SECONDS[level], dcgm.timeout or _USUAL_SECONDS[level]),
        timeout=dcgm.timeout or 2 * _USUAL_SECONDS[level] + _SET_UP_SECONDS,
        needs=(_DCGMI.need(host),),
        device="NVIDIA",
    )


def recognise(text: str) -> bool:
    return any(marker.search(text) for marker in _MARKERS)


def parse(result: Result) -> DcgmRun:
    text = completed(result).stdout
    if result.exit_code == -1 and recognise(text):
        return DcgmRun(_diagnostic(text), _health(text))
    parts = sections(text)
    ending = re.fullmatch(r"level=([1-4]) status=(\d{1,3}) watched=(\d{1,9})\s*", parts.get("end", ""))
    if not ending:
        raise unreadable("dcgmi", result)
    printed, checked = parts.get("diag", ""), parts.get("health", "")
    diagnostic = _diagnostic(printed) or Diagnostic(error=last_line(printed) or "dcgmi printed nothing")
    watches = _health(checked) or Health(error=last_line(checked) or "dcgmi printed nothing")
    # An earlier look may have been refused or cut short. What it did see still counts.
    merged = health.parse(parts.get("health-earlier", "") + checked)
    watches.incidents = merged.incidents or watches.incidents
    return DcgmRun(
        diagnostic,
        watches,
        _policy(parts, diagnostic.version),
        level=int(ending[1]),
        exit_code=int(ending[2]),
        watched=int(ending[3]),
        changes=parts.get("changes", "").strip().splitlines(),
        not_restored=re.findall(r"^not restored: (.*)", result.stderr, re.MULTILINE),
        gpus=_gpus(parts.get("discovery", "")),
    )


def _gpus(discovery: str) -> dict[str, Gpu]:
    rows = re.findall(r"^\| (\d{1,4}) +\| Name:.*\n.*PCI Bus ID: (\S+).*\n.*UUID: (\S+)", discovery, re.MULTILINE)
    return {f"GPU {index}": Gpu(int(index), pci=pci_address(pci), uuid=uuid) for index, pci, uuid in rows}


def _diagnostic(text: str) -> Diagnostic | None:
    found = [form.parse(text) for form in (diag_json, diag_table) if form.MARKER.search(text)]
    if refusal := _DIAG_REFUSAL.search(text):
        found.append(Diagnostic(error=one_line(refusal[0])))
    for other in found[1:]:
        found[0].tests += other.tests
        found[0].error = found[0].error or other.error
    return found[0] if found else None


def _health(text: str) -> Health | None:
    if health.MARKER.search(text):
        return health.parse(text)
    refusal = _HEALTH_REFUSAL.search(text)
    return Health(error=one_line(refusal[0])) if refusal else None


def _policy(parts: dict[str, str], version: str) -> Policy:
    said = parts.get("policy", "")
    state = dict(re.findall(r"^(\w+)=(.*)", said, re.MULTILINE))
    heard = Policy(foreign=state.get("owner") == "other", errors=re.findall(r"^error=(.*)", said, re.MULTILINE))
    if re.fullmatch(r"[0-9]{1,9}", state.get("watts", "")):
        heard.watts = int(state["watts"])
    listeners = {title.removeprefix("listener-"): text for title, text in parts.items() if "listener-" in title}
    for gpu, text in listeners.items():
        heard.violations += policy.violations(f"GPU {gpu}", text, state.get("began", ""), version)
    if not (listeners or heard.errors):
        heard.errors.append("no GPU was listened to")
    return heard


BASIC = Tool(
    "dcgm",
    lambda host: _command(host, host.thresholds.dcgm.level),
    parse,
    when="load",
    level=Level.BASIC,
    recognise=recognise,
    signs=("Diagnostic", "Health", "Error: Unable"),
)
DEEP = Tool(
    "dcgm-deep", lambda host: _command(host, host.thresholds.dcgm.deep_level), parse, when="load", level=Level.DEEP
)
LISTENER = Tool("dcgm-listener", _listening, _heard)
