# A pod's only process: NAME SECONDS. The runtime kills all that started in the pod once this ends, so it first has
# the pod's jobs undo their changes. Kubernetes rewrites two dollar signs in a command, so there are none here.
read -r self _ </proc/self/stat
echo "$self" >"/tmp/$1.pid"
trap : TERM INT
sleep "$2" &
wait "$!"
kill "$!" 2>/dev/null

for file in /var/tmp/nodeproof-job-*/pid /host/tmp/nodeproof-job-*/pid /tmp/nodeproof-job-*/pid \
    /dev/shm/nodeproof-job-*/pid; do
    read -r pid 2>/dev/null <"$file" || continue
    while [ -e "$file" ] && grep -qsazxF "NODEPROOF_POD=$1" "/proc/$pid/environ" && kill "$pid"; do sleep 0.2; done
done
rm -rf "/tmp/$1".*
