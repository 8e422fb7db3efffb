"""What checks find, and the judged record of a run, which `verdicts.json` holds."""

from typing import Literal

from msgspec import Struct

from nodeproof.model.verdict import Level, Verdict, worst

SCHEMA = 1


class Finding(Struct, frozen=True, kw_only=True):
    """One thing seen on one node. With the verdict `healthy` it is a note."""

    check: str
    verdict: Verdict
    component: str = ""
    message: str
    evidence: tuple[str, ...] = ()
    """The raw lines that show it."""
    threshold: str = ""
    """The threshold that was missed, or the file and line of the failed `assert`."""
    measured: float | None = None
    expected: float | None = None
    cause: int | None = None
    """The `id` of the common cause that explains it."""
    reproduce: str = ""
    """A command that shows it without nodeproof."""

    @property
    def logged(self) -> bool:
        """It is on record, such as in the kernel log, and so is no passing state of a node that is still starting."""
        return bool(self.evidence) and self.verdict != Verdict.INCONCLUSIVE

    @property
    def text(self) -> str:
        return f"{self.component}: {self.message}" if self.component else self.message


class Metric(Struct, frozen=True, kw_only=True):
    name: str
    component: str = ""
    value: float
    unit: str
    better: Literal["higher", "lower", ""] = ""
    """Which way is good. Only a metric that says so is compared across like nodes."""
    limit: float | None = None
    """The floor or ceiling that it was held against. None if it is compared with peers only."""


class Part(Struct, frozen=True):
    """A part that a technician can swap."""

    component: str
    serial: str
    pci: str = ""


class Round(Struct, frozen=True):
    """One run of a collective on some nodes."""

    collective: str
    stage: str
    nodes: tuple[str, ...]
    result: str
    value: float | None = None
    unit: str = ""


class Test(Struct, frozen=True):
    """One check on one node, or on the whole fleet if `node` is empty."""

    id: str
    check: str
    node: str = ""
    cluster: bool = False
    """It runs after the barrier."""


Status = Literal["ran", "skipped", "withheld", "unfinished"]
"""`skipped`: it does not apply. `withheld`: it applies, but the node had already been ruled out."""


class Outcome(Struct, frozen=True, kw_only=True):
    """What running a test gave. It is provisional until the whole fleet is judged."""

    test: Test
    status: Status = "ran"
    reason: str = ""
    """Why it did not run."""
    findings: tuple[Finding, ...] = ()
    metrics: tuple[Metric, ...] = ()
    versions: tuple[tuple[str, str], ...] = ()
    parts: tuple[Part, ...] = ()
    covers: tuple[str, ...] = ()
    """For a test of the whole fleet: the nodes that it was given."""
    scopes: tuple[tuple[str, ...], ...] = ()
    """For such a test, the nodes that each finding concerns. Empty for all that it covers."""
    rounds: tuple[Round, ...] = ()
    seconds: float = 0
    ended: float = 0
    """Seconds since the epoch."""
    sections: tuple[tuple[str, str], ...] = ()
    """Captured output and tracebacks, each under a title."""
    properties: tuple[tuple[str, str], ...] = ()

    @property
    def verdict(self) -> Verdict:
        return worst(finding.verdict for finding in self.findings)


class Cause(Struct, frozen=True, kw_only=True):
    """One explanation for what many nodes show."""

    id: int
    check: str
    message: str
    nodes: tuple[str, ...]


class Attempt(Struct, frozen=True, kw_only=True):
    """What an earlier run made of a node that was then tested again."""

    run: str
    verdict: Verdict
    instance_id: str
    findings: tuple[Finding, ...]


class NodeRecord(Struct, frozen=True, kw_only=True):
    name: str
    verdict: Verdict
    accepted: bool
    instance_type: str
    instance_id: str
    boot_id: str
    groups: tuple[str, ...]
    versions: dict[str, str]
    checks: dict[str, str]
    """Each selected check's verdict, or `skipped` or `withheld`."""
    findings: tuple[Finding, ...]
    metrics: tuple[Metric, ...]
    parts: tuple[Part, ...] = ()
    tested_in: str = ""
    """The id of the run that tested it. In a retest's record, that may be an earlier one."""
    attempts: tuple[Attempt, ...] = ()


class Sighting(Struct, frozen=True):
    """A machine as an earlier run left it, under whatever name it had."""

    run: str
    time: float
    node: NodeRecord


class RunInfo(Struct, frozen=True, kw_only=True):
    id: str
    level: Level
    simulated: bool
    version: str
    started: str
    seconds: float = 0
    narrowed: str = ""
    """What left checks out, such as `-k xid`."""
    stopped: str = ""
    """Why the run ended early."""


class GateResult(Struct, frozen=True, kw_only=True):
    passed: bool
    reason: str


class Record(Struct, frozen=True, kw_only=True):
    schema: int = SCHEMA
    run: RunInfo
    gate: GateResult
    causes: tuple[Cause, ...]
    nodes: tuple[NodeRecord, ...]
    rounds: tuple[Round, ...] = ()
