"""That the node stays up under load."""

from collections import defaultdict

import nodeproof
from nodeproof import Findings, Node
from nodeproof.engine.session import Crash
from nodeproof.hardware.host.identity import UPTIME

# Whatever it answers, it is read when the last load has ended.
loads_ended = nodeproof.probe(UPTIME.after_load())


def test_crashes(node: Node, loads_ended: object, findings: Findings) -> None:
    """The node does not restart under load. A load that takes it down is run once more.

    Verdicts: `replace` when one load took it down twice; `monitor` when once
    Run against: restarts of a stand-in node over real SSH, simulation
    """
    by_load: dict[str, list[Crash]] = defaultdict(list)
    for crash in node.crashes:
        by_load[crash.key].append(crash)
    for crashes in by_load.values():
        load, last_words = crashes[-1].tool, crashes[-1].last_words[-12:]
        unlogged = "" if last_words else "; no journal of the boot that died was kept"
        if len(crashes) > 1:
            # With a threshold named, the same on most nodes is put down to the kernel, the driver or the load.
            message = f"the node restarted under {load}, and again when it was run once more{unlogged}"
            findings.add("replace", message, evidence=last_words, threshold=f"staying up under {load}")
        else:
            findings.add("monitor", f"the node restarted once under {load}{unlogged}", evidence=last_words)
