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
    echo "$ids" >chosen
fi

listeners='' watcher=''
start_listening
if [ -z "$all" ]; then
    last "$(cat groups)" >health
elif ask health -g "$all" -s a >health; then
    # From 4.4.1 on, the engine repeats every Xid that it has ever seen.
    ask health -g "$all" -c -j >health-before
    # A look covers only the last minute.
    while sleep 60; do ask health -g "$all" -c -j; done </dev/null >health-earlier 2>&1 &
    watcher=$!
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

for part in changes discovery chosen diag health-before health-earlier health policy listener-*; do
    [ ! -e "$part" ] || printf '== %s\n%s\n' "$part" "$(cat "$part")"
done
printf '== end\nlevel=%s status=%s watched=%s\n' "$level" "$status" "$((ended - began))"
