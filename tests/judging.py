"""Builds hosts and outcomes, and judges them without a run."""

from datetime import date

from nodeproof.fleet.judge import judge
from nodeproof.hardware.base import Host
from nodeproof.model import record
from nodeproof.model.finding import Finding
from nodeproof.model.identity import Identity
from nodeproof.model.part import Part
from nodeproof.model.record import Metric, Outcome
from nodeproof.model.target import Target
from nodeproof.model.verdict import Verdict
from nodeproof.thresholds import file
from nodeproof.thresholds.layers import Layers, load_shipped

SHIPPED = load_shipped()
DAY = date(2027, 3, 10)


def layers(site=""):
    return Layers([*SHIPPED, file.parse(site, "site.toml", site=True)])


def fleet(size, site="", rack=0, kind="p5.48xlarge", first=0):
    """Nodes n0, n1... in racks of so many, called rack0, rack1..."""
    laid, resolved, hosts = layers(site), {}, []
    for number in range(first, first + size):
        groups = (f"rack{number // rack}",) if rack else ()
        if groups not in resolved:
            resolved[groups] = laid.resolve(kind, groups)
        target = Target(f"n{number}", f"n{number}", groups=groups)
        hosts.append(
            Host(target=target, identity=Identity(), thresholds=resolved[groups], instance_type=kind, kind=kind)
        )
    return hosts


def speed(value, component="", better="higher", name="speed", limit=None):
    return Metric(name=name, component=component, value=float(value), unit="GB/s", better=better, limit=limit)


def found(verdict, message="seen", **more):
    kind = "untested" if verdict == "inconclusive" and "threshold" not in more else "limit"
    return Finding(verdict=Verdict(verdict), message=message, **{"check": "work", "code": "work", "kind": kind} | more)


def outcome(host, *results, check="work", status="ran", **declared):
    return Outcome(
        test=record.Test(f"{check}[{host.name}]", check, host.name, **declared),
        status=status,
        findings=tuple(result for result in results if isinstance(result, Finding)),
        metrics=tuple(result for result in results if isinstance(result, Metric)),
        examined=tuple(result for result in results if isinstance(result, Part)),
        parts=tuple(result for result in results if isinstance(result, Part) and result.serial),
        traits=tuple(result for result in results if isinstance(result, record.Trait)),
    )


def judged(hosts, results, day=DAY):
    """`results` holds, for each host, a finding, a metric or a list of them."""
    outcomes = [outcome(h, *r if isinstance(r, list) else [r]) for h, r in zip(hosts, results, strict=True)]
    return judge(hosts, outcomes, final=True, day=day)


def unhealthy(judgement):
    return {node.name: node.verdict.value for node in judgement.nodes if node.verdict != Verdict.HEALTHY}


def named(numbers, verdict):
    return {f"n{number}": verdict for number in numbers}
