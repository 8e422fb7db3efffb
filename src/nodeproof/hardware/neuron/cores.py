"""How a load finds every core of its node."""

import re

from nodeproof.hardware.base import Host
from nodeproof.hardware.neuron import ls
from nodeproof.hardware.neuron.codes import SECOND_TRY

_COUNT = r"""
unset NEURON_RT_VISIBLE_CORES NEURON_RT_NUM_CORES NEURON_RT_ROOT_COMM_ID
cores=$(timeout -k 2 60 neuron-ls --json-output 2>/dev/null | grep -o '"nc_count": *[0-9]*' |
    awk -F: '{ total += $2 } END { print total + 0 }')
[ "$cores" -gt 0 ] || cores=$expected
[ "$cores" -gt 0 ] || { echo 'neither neuron-ls nor the profile gives the number of cores' >&2; exit 3; }
echo "nodeproof: $cores NeuronCores"
cd "$NODEPROOF_SCRATCH" || exit 3
export TMPDIR="$NODEPROOF_SCRATCH" PYTHONDONTWRITEBYTECODE=1
"""

# Runs the shell function `attempt`, and runs it again if a core hung. That leaves the other ranks waiting, so each
# try must end its program after `$limit` seconds.
TRY_TWICE = f"""
try() {{ {{ attempt 2>&1; echo $? >status; }} | tee output; }}
try
if grep -qE '(execution|inference) timeout .[0-9]+ ms' output; then echo; echo '{SECOND_TRY}'; try; fi
case $(cat status) in 124 | 137) echo "it did not finish within its deadline of $limit s" ;; esac
exit "$(cat status)"
"""


def announced(text: str) -> int | None:
    """How many cores a load said that it would use."""
    match = re.search(r"^nodeproof: (\d{1,9}) NeuronCores$", text, re.MULTILINE)
    return int(match[1]) if match else None


def expected(host: Host) -> int:
    """The node's logical cores by its profile, or 0."""
    return (host.thresholds.neuron.devices or 0) * (host.thresholds.neuron.cores or 0)


def prepare(host: Host) -> str:
    """Shell code that sets `$cores`, and sends temporary files to the job's folder.

    neuron-ls is asked first, since a Trainium2 node can be set to twice as many logical cores as its profile has.
    """
    return f"{ls.PROGRAM.locate(host)}expected={expected(host)}{_COUNT}"
