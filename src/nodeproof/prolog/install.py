"""The script that Slurm runs, with the lines for slurm.conf in its comments."""

import os
import shlex
import shutil
import sys
from pathlib import Path

_SCRIPT = """#!/bin/sh
# Save this on every node as /etc/slurm/prolog.d/50-nodeproof, with mode 755, and add to slurm.conf:
#
#   Prolog=/etc/slurm/prolog.d/*
#   PrologFlags=Alloc
#   SchedulerParameters=nohold_on_prolog_fail
#   BatchStartTimeout={timeout}
#   HealthCheckProgram=/etc/slurm/prolog.d/50-nodeproof
#   HealthCheckInterval=300
#   HealthCheckNodeState=ANY,CYCLE
#
# On ParallelCluster, save it in /opt/slurm/etc/scripts/prolog.d/ and change nothing in slurm.conf.
# It checks nothing until {settings} turns it on.
{exports}
# Any failure of a prolog drains the node, so only nodeproof's own verdict is passed on.
said=$({command})
[ "$said" != {unfit} ]
"""

UNFIT = "unfit"
"""What the prolog prints under Slurm, besides exiting with 1, which a broken installation would do too."""


def script(settings: Path, budget: int, *, by_default: bool) -> str:
    scontrol = shutil.which("scontrol")
    folders = [str(Path(scontrol).parent)] if scontrol else []
    path = ":".join(dict.fromkeys([*folders, "/usr/local/bin", "/usr/bin", "/bin"]))
    exports = [f'export PATH="${{PATH:+$PATH:}}"{shlex.quote(path)}']
    if conf := os.environ.get("SLURM_CONF"):
        exports.append(f'[ -n "$SLURM_CONF" ] || export SLURM_CONF={shlex.quote(conf)}')
    command = [sys.executable, "-I", "-m", "nodeproof", "prolog", *([] if by_default else [f"--config={settings}"])]
    return _SCRIPT.format(
        timeout=budget + 40,
        settings=" ".join(str(settings).splitlines()),
        exports="\n".join(exports),
        command=shlex.join(command),
        unfit=UNFIT,
    )
