# Runs the diagnostic, which is in "$@", between the setting and the reading of the watches.
: >policy
: >health-earlier

# The engine has numbers of its own. If $only holds UUIDs, no other GPU is touched.
ids=$(awk -v only=",$only," '/NvSwitch/ {exit} $4 == "Name:" {id = $2}
    $4 == "UUID:" && index(only, "," $5 ",") {print id}' discovery | paste -s -d, -)
if [ -n "$only" ]; then
    if [ -z "$ids" ]; then
        echo "DCGM lists none of the job's GPUs: $(last "$(cat changes discovery)")" >&2
        exit 1
    fi
    set -- "$@" -i "$ids"
fi

# Health watches belong to a group, so a group of our own leaves other agents' watches as they are.
new_group() {
    ask group -c "nodeproof-$$-$1" $2 | tee -a groups | sed -n 's/.*with a group ID of \([0-9][0-9]*\).*/\1/p'
}

# A policy belongs to the GPU, whatever the group. So ours is set only where there is none.
set_policy() {
    current=$(ask policy -g "$all" --get -v)
    conditions=$(echo "$current" | grep 'Violation conditions') || { echo "error=$(last "$current")"; return; }
    if echo "$conditions" | grep -qv '| None  *|'; then
        echo owner=other
        return
    fi
    echo "$all" >policy-group
    if said=$(ask policy -g "$all" --set 0,0 -e -p -n -x -M "$pages" -T "$celsius" ${watts:+-P "$watts"}); then
        ask policy -g "$all" --get -v >policy-read && mv policy-read policy-set
    else
        echo "error=$(echo "$said" | head -n 1)"
    fi
}

# A notice does not name its GPU, so each GPU has a listener of its own.
listen() {
    echo "began=$(date '+%a %b %e %T %Y')"
    for gpu in $(sed -n '/NvSwitch/q; s/^| *\([0-9][0-9]*\) *| Name:.*/\1/p' discovery); do
        case ,${ids:-$gpu}, in *,"$gpu",*) ;; *) continue ;; esac
        group=$(new_group "$gpu" "-a $gpu")
        [ -n "$group" ] || { echo "error=$(last "$(cat groups)")"; return; }
        dcgmi policy -g "$group" --reg </dev/null >"listener-$gpu" 2>&1 &
        listeners="$listeners $gpu:$!"
    done
}

listeners='' watcher=''
if [ -n "$ids" ]; then all=$(new_group all "-a $ids"); else all=$(new_group all --default); fi
watts=$(awk -F', ' -v share="$power_share" '$3 + 0 > most {most = $3 + 0} END {if (most) printf "%d", most * share / 100}' gpus)
echo "watts=$watts" >>policy
if [ -z "$all" ]; then
    last "$(cat groups)" >health
    echo "error=$(cat health)" >>policy
else
    if ask health -g "$all" -s a >health; then
        # A look covers only the last minute.
        while sleep 60; do ask health -g "$all" -c -j; done </dev/null >health-earlier 2>&1 &
        watcher=$!
    fi
    set_policy >>policy
    listen >>policy
fi

IFS=. read -r began _ </proc/uptime
: >diagnosing
env -u CUDA_VISIBLE_DEVICES "$@" -v -j >diag 2>&1
status=$?
# After a signal, a lost connection or a time-out, the diagnostic may still be running in the engine.
case $status in 129 | 1[3-5]? | 203 | 235 | 245) ;; *) rm diagnosing ;; esac
IFS=. read -r ended _ </proc/uptime

if [ -n "$watcher" ]; then
    kill "$watcher"
    ask health -g "$all" -c -j >health
fi
for listener in $listeners; do
    gpu=${listener%:*}
    kill "${listener#*:}" 2>/dev/null || echo "error=the listener of GPU $gpu ended: $(last "$(cat "listener-$gpu")")" >>policy
done

for part in changes discovery diag health-earlier health policy listener-*; do
    [ ! -e "$part" ] || printf '== %s\n%s\n' "$part" "$(cat "$part")"
done
printf '== end\nlevel=%s status=%s watched=%s\n' "$level" "$status" "$((ended - began))"
