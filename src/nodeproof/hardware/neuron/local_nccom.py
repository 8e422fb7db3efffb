"""nccom-test over every core of one node, with its data checked."""

import re
from dataclasses import dataclass

from nodeproof.hardware.base import Host, Tool, completed
from nodeproof.hardware.neuron import cores, nccom
from nodeproof.hardware.neuron.codes import RuntimeFault, runtime_faults
from nodeproof.model.command import Command, Result
from nodeproof.model.verdict import Level

JUDGED_SIZE = 2**28
"""Smaller messages measure latency more than bandwidth."""

# --check takes an optional value, so the operation goes first and --check last. Only fp32 can be checked everywhere.
_ARGUMENTS = "-b 16MB -e 1GB -f 4 -n 20 -w 5 -d fp32 --non-interactive --check"
# The cause of a failure is only in the log that it names.
_SCRIPT = f"""
{{ nccom-test allr -r "$cores" {_ARGUMENTS}; echo $? >status; }} | tee output
status=$(cat status)
for log in "$TMPDIR"/nccom_test_log_*; do
    [ ! -f "$log" ] || {{ [ $status = 0 ] && ! grep -q "test failed" output; }} || tail -n 200 "$log" >&2
done
exit "$status"
"""


@dataclass(frozen=True)
class LocalRun:
    run: nccom.NccomRun
    ranks: int | None
    faults: list[RuntimeFault]


def parse(result: Result) -> LocalRun:
    ranks = re.search(r"^nodeproof: (\d{1,9}) NeuronCores$", completed(result).stdout, re.MULTILINE)
    faults = runtime_faults(f"{result.stdout}\n{result.stderr}")
    return LocalRun(nccom.parse(result), int(ranks[1]) if ranks else None, faults)


def _command(host: Host) -> Command:
    return Command(
        script=nccom.PROGRAM.require(host) + cores.prepare(host) + _SCRIPT,
        seconds=120,
        timeout=900,
        device="Neuron",
        needs=(nccom.PROGRAM.need(host),),
        by_hand=f"nccom-test allr -r {cores.expected(host) or 'CORES'} {_ARGUMENTS}",
    )


LOCAL_NCCOM = Tool(
    "nccom-test-local", _command, parse, when="load", level=Level.DEEP, recognise=nccom.recognise, signs=nccom.SIGNS
)
