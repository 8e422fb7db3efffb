"""Stand-ins for DCGM, nvidia-smi, systemctl and sudo. They keep the node's state in files under ~/state.

As in DCGM, watches belong to a group and a policy to the GPUs, and a diagnostic outlives the dcgmi that started it.
"""

import json

_DCGMI = r"""
cd "$HOME/state"
echo "dcgmi $*" >>../calls
if [ "$1" = diag ] && [ -n "$DCGMI_STOP_DIAG_HOSTNAME" ]; then rm -f diagnosing; exit; fi
if [ "$1" != diag ] && [ ! -e engine ]; then
    echo "Error: Unable to connect to host engine. Host engine connection invalid/disconnected."
    exit 235
fi
case "$1 $2 $4" in
"--version  ") echo "dcgmi  version: 4.4.2" ;;
"discovery -l "*)
    read -r count _ <../nvml
    echo "$count GPUs found."
    for gpu in $(seq 0 $((count - 1))); do
        echo "| $gpu      | Name: NVIDIA H100 80GB HBM3    |"
        echo "|        | PCI Bus ID: 00000000:5$gpu:00.0   |"
        echo "|        | Device UUID: GPU-bed-$gpu         |"
    done
    printf '0 NvSwitches found.\n1 CPU found.\n| 7      | Name: Grace TH500 |\n' ;;
"group -c "*)
    id=2; while [ -e "group-$id" ]; do id=$((id + 1)); done
    echo "$5" >"group-$id"
    echo "Successfully created group \"$3\" with a group ID of $id" ;;
"group -d "*) rm "group-$3" && rm -f "watches-$3" ;;
"health -g -s") echo "$5" >"watches-$3" ;;
"health -g -c") [ -e "watches-$3" ] && cat ../health.json ;;
"policy -g --get") echo "| Violation conditions        | $(cat policy)      |" ;;
"policy -g --set") shift 4; echo "$*" >policy ;;
"policy -g --clear") echo None >policy ;;
"policy -g --reg") exec tail -c +1 -s 0.1 -F "../notices-$(cat "group-$3")" /nowhere/100000 -q 2>/dev/null ;;
"diag -r "*)
    if [ -e diagnosing ]; then
        echo '{"DCGM Diagnostic": {"runtime_error": "A diag instance is already running"}}'
        exit 217
    fi
    touch diagnosing
    mkdir -p ../during && cp ./* ../during
    sleep "$(cat ../seconds)"
    rm diagnosing
    report=../diag-$3.json
    [ "$4" != -i ] || report=../diag-$3-on-$5.json
    cat "$report"
    ! grep -q Fail "$report" || exit 205 ;;
*) exit 254 ;;
esac
"""

_NVIDIA_SMI = r"""
cd "$HOME/state"
case $1 in
--query-gpu=index,persistence_mode*)
    for gpu in $(echo "${4:-0,1}" | tr -cs 0-9 ' '); do echo "$gpu, $(cat "persistence-$gpu"), 700.00"; done ;;
--query-compute-apps=*)
    read -r _ _ process <../nvml
    case $process,${4:-GPU-bed-0} in 0,*) ;; *GPU-bed-0*) echo "$process, python" ;; esac ;;
-i)
    [ -n "$AS_ROOT" ] || { echo "Insufficient Permissions"; exit 4; }
    for gpu in $(echo "$2" | tr , ' '); do
        if [ "$4" = 1 ]; then echo Enabled; else echo Disabled; fi >"persistence-$gpu"
    done ;;
esac
"""

_SYSTEMCTL = r"""
cd "$HOME/state"
[ "$1" = is-active ] || [ -n "$AS_ROOT" ] || { echo "Access denied"; exit 4; }
case $1 in
is-active) cat "$2" ;;
start) echo active >"$2"; [ "$2" != nvidia-dcgm ] || touch engine ;;
stop) echo inactive >"$2"; [ "$2" != nvidia-dcgm ] || rm engine ;;
esac
"""

_DAEMON = r"""
trap 'rm "$HOME/state/{name}"; kill $!; exit' TERM
touch "$HOME/state/{name}" a-log-file
# Its child may get the signal first.
while :; do sleep 100000 & wait; done
"""

HEALTHY = {"body": {"Overall Health": {"value": "Healthy"}}, "header": ["Health Monitor Report"]}


def diag_report(tests, failing=None, gpus=(0, 1)):
    """DCGM 4's JSON. `failing` is the test in which GPU 1's memory is wrong."""
    mismatch = {"error_id": 58, "error_severity": 2, "warning": "A memory mismatch was detected on GPU 1"}

    def result(test, gpu):
        outcome = {"status": "Fail", "warnings": [mismatch]} if (test, gpu) == (failing, 1) else {"status": "Pass"}
        return {"entity_group": "GPU", "entity_id": gpu, **outcome}

    entries = [{"name": test, "results": [result(test, gpu) for gpu in gpus]} for test in tests]
    categories = [{"category": "Hardware", "tests": entries}]
    return json.dumps({"DCGM Diagnostic": {"test_categories": categories}, "metadata": {"version": "4.4.2"}})


def install(node, *, running=False, seconds=0.3, failing=None, systemd=True, sudo=True):
    """Two GPUs, reached by a user who is not root. Unless `running`, services and GPU 1's persistence are off."""
    node.gpus(count=2)
    node.tool("dcgmi", _DCGMI)
    node.tool("nvidia-smi", _NVIDIA_SMI)
    node.tool("systemctl", _SYSTEMCTL if systemd else "echo 'System has not been booted with systemd' >&2; exit 1")
    node.tool("nv-hostengine", _DAEMON.format(name="engine"))
    node.tool("nv-fabricmanager", _DAEMON.format(name="fabric-manager"))
    node.tool("id", '[ "$1" = -u ] && [ -n "$NODEPROOF_SCRATCH" ] && echo 1000 || exec /usr/bin/id "$@"')
    node.tool("sudo", 'shift; AS_ROOT=1 exec "$@"' if sudo else "echo 'sudo: a password is required' >&2; exit 1")
    for unit in ("nvidia-dcgm", "nvidia-fabricmanager"):
        node.write(f"state/{unit}", "active\n" if running else "inactive\n")
    if running:
        node.write("state/engine", "")
    node.write("state/persistence-0", "Enabled\n")
    node.write("state/persistence-1", "Enabled\n" if running else "Disabled\n")
    node.write("state/policy", "None\n")
    node.write("seconds", f"{seconds}\n")
    node.write("health.json", json.dumps(HEALTHY))
    node.write("diag-2.json", diag_report(["memory", "pcie"], failing))
    node.write("diag-4.json", diag_report(["memory", "pcie", "diagnostic", "memtest"], failing))
    return node


def state(node, when="state"):
    """The node's settings now, or `during` its last diagnostic."""
    return {path.name: path.read_text().strip() for path in (node.home / when).iterdir()}
