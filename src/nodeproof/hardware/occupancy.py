"""Whether someone else is using a node: Slurm jobs, and processes on the accelerators."""

import shlex

from nodeproof.hardware.base import Host, Tool, completed
from nodeproof.model.command import Command, Result

# squeue also knows allocations that have no step yet, but it costs the controller a call, so it is asked only
# before a load. During one, a job's arrival shows as a slurmstepd process, titled `slurmstepd: [JOB.STEP]`.
_SLURM = r"""
{
    if [ "$1" != during ]; then
        PATH=$PATH:/opt/slurm/bin
        for node in "$name" "$(uname -n | cut -d. -f1)"; do
            timeout 10 squeue -a -h -w "$node" -t running,configuring,suspended -o %A 2>/dev/null && break
        done
    fi
    for file in $(grep -lx slurmstepd /proc/[0-9]*/comm 2>/dev/null); do
        tr '\0' '\n' 2>/dev/null <"${file%comm}cmdline" | sed -n 's/^slurmstepd: \[\([0-9]*\)\..*/\1/p'
    done
} | sort -u | while read -r job _; do
    case $job in "$ours" | '' | *[!0-9_+]*) ;; *) echo "Slurm job $job" ;; esac
done
"""

# Once nvidia-smi has hung, each further call would be one more process that cannot be killed.
_GPUS = r"""
hung=${NODEPROOF_SCRATCH:-/nonexistent}/nvidia-smi-hung
if [ ! -e "$hung" ]; then
    found=$(timeout -k 1 10 nvidia-smi --query-compute-apps=pid,process_name --format=csv,noheader \
        ${only:+-i "$only"} 2>/dev/null)
    [ $? -lt 124 ] || touch "$hung" 2>/dev/null
    echo "$found" | grep -v nv-hostengine | sed -n 's/^\([0-9][0-9]*\), *\(.*\)/process \1 (\2) on a GPU/p' | sort -u
fi
"""

_NEURON = r"""
for pid in $(find /proc/[0-9]*/fd -maxdepth 1 -lname '/dev/neuron[0-9]*' 2>/dev/null | cut -d/ -f3 | sort -u); do
    name=$(cat "/proc/$pid/comm" 2>/dev/null)
    case $name in '' | neuron-*) ;; *) echo "process $pid ($name) on a Neuron device" ;; esac
done
"""


def _slurm(host: Host, own_job: str) -> str:
    if host.target.gpus:  # Other jobs have other GPUs.
        return "true\n"
    return f"name={shlex.quote(host.name)} ours={shlex.quote(own_job)}{_SLURM}"


def guard(host: Host, own_job: str, *, on_accelerators: bool) -> str:
    """Shell code that prints a line for each occupant. Its argument is `before` or `during` a load."""
    devices = _GPUS * ("gpu" in host.hardware) + _NEURON * ("neuron" in host.hardware)
    if devices and on_accelerators:
        devices = f'if [ "$1" != during ]; then{devices}fi\n'
    only = f"only={shlex.quote(','.join(host.target.gpus))}\n"
    return only + _slurm(host, own_job) + devices


def slurm_jobs(own_job: str) -> Tool[list[str]]:
    """The node's Slurm jobs, but for the allocation that nodeproof itself runs in."""

    def parse(result: Result) -> list[str]:
        return completed(result).stdout.splitlines()

    return Tool("slurm-jobs", lambda host: Command(script=_slurm(host, own_job), timeout=30), parse)
