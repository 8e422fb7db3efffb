#!/bin/sh
# Stands in for nccl-tests. It has no MPI, so its ranks meet in the folder $MEETINGS, which all nodes share.
# A node's fault, `slow` or `hang`, is in the file $MEETINGS/HOST.fault.
while [ $# -gt 0 ]; do
    case $1 in -b) size=$((${2%M} * 1048576)) ;; -g) gpus=$2 ;; esac
    shift
done
rank=${OMPI_COMM_WORLD_RANK:-${SLURM_PROCID:-0}} ranks=${OMPI_COMM_WORLD_SIZE:-${SLURM_NTASKS:-1}}
mask=$((${NCCL_TESTS_SPLIT_MASK:-0}))
room=$MEETINGS/${NODEPROOF_RANK:-$(uname -n)}
mkdir -p "$room"
[ -z "$SLURM_JOB_ID" ] || echo "$SLURM_CPUS_ON_NODE" >>"$MEETINGS/cpus"
[ -z "$SLURM_JOB_ID" ] || echo "${SLURM_STEP_GPUS:-none}" >>"$MEETINGS/gpus"
uname -n >"$room/.$rank" && mv "$room/.$rank" "$room/$rank"
until [ "$(ls "$room" | wc -l)" -ge "$ranks" ]; do sleep 0.1; done
faults=$([ "$ranks" = 1 ] || for host in $(cat "$room"/*); do cat "$MEETINGS/$host.fault" 2>/dev/null; done)

if [ "$rank" = 0 ]; then
    echo "# nThread 1 nGpus $gpus minBytes $size maxBytes $size step: 1048576(bytes) warmup iters: 5 iters: 20"
    for each in $(seq 0 $((ranks * gpus - 1))); do
        echo "#  Rank $each Group $((each & mask)) Pid 7 on $(cat "$room/$((each / gpus))") device 0 [0x53] NVIDIA H100"
    done
    echo "#  size count type redop root time algbw busbw #wrong time algbw busbw #wrong"
fi
case $faults in *hang*)
    # As a rank stuck in the driver, it heeds no polite signal, and it has left its launcher's process group.
    trap '' TERM INT HUP
    setsid sleep 100000 &
    exec sleep 100000 ;;
esac
[ "$rank" = 0 ] || exit 0
busbw=$((mask ? 45 : 400))
case $faults in *slow*) busbw=$((busbw * 6 / 10)) ;; esac
echo "$size $((size / 4)) float sum -1 9000.0 $busbw.00 $busbw.00 0 9000.0 $busbw.00 $busbw.00 0"
echo "# Out of bounds values : 0 OK"
echo "# Avg bus bandwidth    : $busbw"
