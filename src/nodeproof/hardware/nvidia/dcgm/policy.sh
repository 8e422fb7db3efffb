# Sets DCGM's policy and listens for its violations: on the GPUs in $ids, or on all. undo.sh takes it all away.
ask() {
    timeout -k 2 30 dcgmi "$@" 2>&1
}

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
        : >"listener-$gpu"
        dcgmi policy -g "$group" --reg </dev/null >"listener-$gpu" 2>&1 &
        listeners="$listeners $gpu:$!"
    done
}

# Leaves the group of all the GPUs in $all, which is empty if it could not be made.
start_listening() {
    if [ -n "$ids" ]; then all=$(new_group all "-a $ids"); else all=$(new_group all --default); fi
    watts=$(awk -F', ' -v share="$power_share" '$3 + 0 > most {most = $3 + 0} END {if (most) printf "%d", most * share / 100}' gpus)
    echo "watts=$watts"
    if [ -n "$all" ]; then
        set_policy
        listen
    else
        echo "error=$(last "$(cat groups)")"
    fi
} >>policy
