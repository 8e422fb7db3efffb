"""A site's own commands to reboot and to replace a node."""

import os
import subprocess
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

from nodeproof.model.text import last_line
from nodeproof.recovery.backend import Action, Member

Commands = Mapping[Action, str]

MEANS = "the site's command"

_SECONDS = 300
_REFUSALS = (1, 2, 126, 127)
"""Any other failure may be the repair's own doing, as is ssh's 255 when the node goes down under it."""


def repair(command: str, members: Sequence[Member], action: Action) -> dict[str, str]:
    """The node is named in variables, so its name is never read as code."""

    def run(member: Member) -> str:
        named = {"NODEPROOF_NODE": member.name, "NODEPROOF_INSTANCE_ID": member.instance_id, "NODEPROOF_ACTION": action}
        try:
            done = subprocess.run(
                ["/bin/sh", "-c", command],
                env=os.environ | named,
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=subprocess.STDOUT,
                errors="replace",
                timeout=_SECONDS,
            )
        except subprocess.TimeoutExpired:
            return ""
        if done.returncode not in _REFUSALS:
            return ""
        return f"the command exited with {done.returncode}: {last_line(done.stdout) or 'no message'}"

    with ThreadPoolExecutor(16) as pool:
        return {member.name: why for member, why in zip(members, pool.map(run, members), strict=True) if why}
