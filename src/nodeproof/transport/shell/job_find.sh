# Sets `dir` to the folder of the job named $job, if it has one. /var/tmp comes first as it outlives a reboot.
places='/var/tmp /tmp /dev/shm'
locate() {
    dir=
    for place in $places; do
        if [ -d "$place/$job" ] && [ -O "$place/$job" ] && [ ! -L "$place/$job" ]; then dir=$place/$job; fi
    done
}
locate
