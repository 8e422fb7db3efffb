# For `nodeproof watch`: listens to a host engine that already runs, and prints all that it has heard at each notice.
report() {
    for part in discovery policy listener-*; do
        [ ! -e "$part" ] || printf '== %s\n%s\n' "$part" "$(cat "$part")"
    done
    ring
}

ask discovery -l >discovery
if ! grep -q 'GPUs* found' discovery; then
    ring
    exit
fi
ids='' listeners=''
timeout -k 2 60 nvidia-smi --query-gpu=index,persistence_mode,power.max_limit --format=csv,noheader,nounits >gpus 2>&1
echo "version=$(ask --version | sed -n 's/.*[Vv]ersion *: *\([0-9][0-9.]*\).*/\1/p' | head -n 1)" >policy
start_listening
report
tail -q -c +1 -s 0.5 -f listener-* | while read -r _; do
    timeout 0.3 cat >/dev/null
    report
    timeout 5 cat >/dev/null
    report
done
