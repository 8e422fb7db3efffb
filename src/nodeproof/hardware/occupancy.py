"""Whether someone else is using a node: Slurm jobs, and processes on the accelerators."""

import shlex

from nodeproof.hardware.base import Host, Tool, completed
from nodeproof.model.command import Command, Result

# squeue also knows allocations that have no step yet, but it costs the controller a call, so it is asked only
# before a load. During one, a job's arrival shows as a slurmstepd process, titled `slurmstepd: [JOB.STEP]`.
_SLURM = r"""
jobs=
if [ "$1" != during ] && PATH=$PATH:/opt/slurm/bin && command -v squeue >/dev/null; then
    ask_slurm() { jobs=$(exec timeout 10 squeue -a -h -w "$1" -t running,configuring,suspended -o %A 2>/dev/null); }
    read -r hostname </proc/sys/kernel/hostname
    ask_slurm "$name" || [ "${hostname%%.*}" = "$name" ] || ask_slurm "${hostname%%.*}"
fi
for file in /proc/[0-9]*/comm; do
    read -r program 2>/dev/null <"$file" && [ "$program" = slurmstepd ] || continue
    jobs="$jobs
$(tr '\0' '\n' 2>/dev/null <"${file%comm}cmdline" | sed -n 's/^slurmstepd: \[\([0-9]*\)\..*/\1/p')"
done
[ -z "$jobs" ] || echo "$jobs" | sort -u | while read -r job _; do
    case $job in "$ours" | '' | *[!0-9_+]*) ;; *) echo "Slurm job $job" ;; esac
done
"""

# Once nvidia-smi has hung, each further call would be one more process that cannot be killed. NVIDIA asks that
# nothing polls the driver while DCGM's diagnostic runs. With one GPU lost, nvidia-smi may list nobody on the others,
# so before a reboot the processes that have CUDA open are looked for instead.
_GPUS = r"""
    asking=${NODEPROOF_SCRATCH:-/nonexistent}/.asking-nvidia-smi
    if [ ! -e "$asking" ] && { [ "$moment" != during ] || ! grep -qsxE 'dcgmi|nvvs' /proc/[0-9]*/comm; }; then
        true 2>/dev/null >"$asking"
        found=$(timeout -k 1 10 nvidia-smi --query-compute-apps=pid,process_name --format=csv,noheader \
            ${only:+-i "$only"} 2>/dev/null)
        status=$?
        case $status in 124 | 137) ;; *) rm -f "$asking" ;; esac
        echo "$found" | sed -n '/nv-hostengine/d; s/^\([0-9][0-9]*\), *\(.*\)/process \1 (\2) on a GPU/p' | sort -u
        if [ -z "$moment" ] && [ "$status" != 0 ] && [ -e /dev/nvidia-uvm ]; then
            sudo=; [ "$(id -u)" = 0 ] || sudo="sudo -n"
            timeout 10 $sudo find /proc/1/fd -maxdepth 0 >/dev/null 2>&1 ||
                echo "nvidia-smi fails, so other users' work on its GPUs cannot be seen: allow sudo -n"
            timeout 10 $sudo find /proc/[0-9]*/fd -maxdepth 1 -lname /dev/nvidia-uvm 2>/dev/null | cut -d/ -f3 |
                sort -u | while read -r pid; do
                name=$(cat "/proc/$pid/comm" 2>/dev/null) || continue
                case $name in nv-* | nvidia-* | dcgm*) ;; *) echo "process $pid ($name) on a GPU" ;; esac
            done
        fi
    fi
"""

# Only root sees every process's open files. neuron-ls asks the driver, which tells anyone.
_NEURON = r"""
    holders() { "$@" find /proc/[0-9]*/fd -maxdepth 1 -lname '/dev/neuron[0-9]*' 2>/dev/null | cut -d/ -f3; }
    pids=$(holders)
    set -- /dev/neuron[0-9]*
    if [ "$moment" != during ] && [ -e "$1" ] && [ "$(id -u)" != 0 ]; then
        if timeout 10 sudo -n find /proc/1/fd -maxdepth 0 >/dev/null 2>&1; then
            pids=$(holders timeout 10 sudo -n)
        elif found=$(PATH=$PATH:/opt/aws/neuron/bin timeout -k 1 20 neuron-ls --json-output 2>/dev/null) &&
            echo "$found" | grep -q '"neuron_processes"'; then
            pids="$pids $(echo "$found" | grep -o '"pid": *[0-9]*' | tr -dc '0-9\n')"
        else
            echo "other users' work on its Neuron devices cannot be seen: allow sudo -n, or install neuron-ls"
        fi
    fi
    for pid in $(printf '%s\n' $pids | sort -u); do
        name=$(cat "/proc/$pid/comm" 2>/dev/null) || [ "$moment" != during ] || continue
        case $name in
        neuron-ls | neuron-monitor | neuron-top) ;;
        *) echo "process $pid (${name:-unknown}) on a Neuron device" ;;
        esac
    done
"""

# A load may reach the accelerators through a daemon, as with `docker run`, and in a container the driver may give
# the host's process ids. So a load that uses them is stopped for a stranger only while one of its own processes is
# listed too, which rules both out. A stranger must be listed twice, since one of ours may just have ended.
_ACCELERATORS = r"""
is_ours() {
    pid=$1
    while [ "$pid" -gt 1 ] && read -r stat 2>/dev/null <"/proc/$pid/stat"; do
        [ "$(echo "${stat##*) }" | cut -d' ' -f4)" != "$session" ] || return 0
        ! timeout -k 1 5 grep -qsazxF "NODEPROOF_RUN=$NODEPROOF_RUN" "/proc/$pid/environ" >/dev/null || return 0
        pid=$(echo "${stat##*) }" | cut -d' ' -f2)
    done
    return 1
}

strangers() {
    processes | {
        sure=$((!uses)) found=
        while read -r _ number rest; do
            if is_ours "$number"; then
                sure=1
            else
                case $uses$rest in 1*nvidia-cuda-mps*) ;; *) found="$found
process $number $rest" ;; esac
            fi
        done
        [ "$sure" = 0 ] || echo "$found" | grep .
    }
}

if [ "$moment" = during ]; then
    first=$(strangers)
    [ -z "$first" ] || { sleep 1; strangers | grep -xF "$first"; }
else
    give_up=$(($(date +%s) + patience))
    while listed=$(processes) && [ "$moment" = before ] && [ "$(date +%s)" -lt "$give_up" ]; do
        case $listed in process*) sleep 1 ;; *) break ;; esac
    done
    [ -z "$listed" ] || echo "$listed"
fi
true
"""

LEAVING_SECONDS = 10
"""How long a load waits for a process to leave an accelerator. A job that has ended takes a while to let go."""


def _slurm(host: Host, own_job: str) -> str:
    if host.target.gpus:  # Other jobs have other GPUs.
        return "true\n"
    return f"name={shlex.quote(host.name)} ours={shlex.quote(own_job)}{_SLURM}"


def guard(host: Host, own_job: str, *, on_accelerators: bool) -> str:
    """Shell code that prints a line for each occupant, or to say that they cannot be seen.

    A job's wrapper gives it `before`, or `during` and the job's session. With no argument it looks once.
    """
    looks = "".join(code for kind, code in (("gpu", _GPUS), ("neuron", _NEURON)) if kind in host.hardware)
    if not looks:
        return _slurm(host, own_job)
    only = shlex.quote(",".join(host.target.gpus))
    settings = f"moment=$1 session=$2 only={only} uses={int(on_accelerators)} patience={LEAVING_SECONDS}\n"
    return f"{settings}{_slurm(host, own_job)}processes() {{{looks}}}\n{_ACCELERATORS}"


def slurm_jobs(own_job: str) -> Tool[list[str]]:
    """The node's Slurm jobs, but for the allocation that nodeproof itself runs in."""

    def parse(result: Result) -> list[str]:
        return completed(result).stdout.splitlines()

    return Tool("slurm-jobs", lambda host: Command(script=_slurm(host, own_job), timeout=30), parse)
