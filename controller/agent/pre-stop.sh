# The main container's preStop hook. The kubelet sends SIGTERM only when it returns, and so the
# ranks can save first, even if no controller runs. It works in dash, busybox ash and bash.
#
# Usage: pre-stop.sh SECONDS [the user's own hook...]
#
# It writes the file `leaving` in the scratch volume. Each rank that could save keeps a file
# `rank-PID` there, which holds one word:
#
#   ready    It has not seen `leaving` yet.
#   saving   It is worth waiting for.
#   idle     It has saved, or it cannot.

{ set +aeuvx; } 2>/dev/null

# In hundredths of a second. A rank that does not react within this time is frozen.
TRAINWARDEN_PATIENCE=200

read_clock() {
    read -r now _ </proc/uptime
    now=$((${now%.*} * 100 + 1${now#*.} - 100))
}

is_any_rank() {
    for file in "$TRAINWARDEN_SCRATCH"/rank-*; do
        read -r state <"$file" && [ "$state" = "$1" ] || continue
        # A process that has exited stays in /proc until its parent collects it.
        read -r stat <"/proc/${file##*-}/stat" || continue
        case ${stat##*\) } in Z*) ;; *) return 0 ;; esac
    done
    return 1
}

wait_for_save() {
    read_clock
    began=$now
    # The time makes the text new, should the hook run twice.
    echo "$1 $now" >"$TRAINWARDEN_SCRATCH/leaving" || return
    while [ $((now - began)) -lt $(($1 * 100)) ]; do
        # A rank only goes from ready to saving, so in this order none is missed.
        { [ $((now - began)) -lt "$TRAINWARDEN_PATIENCE" ] && is_any_rank ready; } ||
            is_any_rank saving || return
        sleep 0.1 || sleep 1 || return
        read_clock
    done
}

# mpirun ends all ranks when its pod goes, so its hook runs those of the workers. The agent's own
# save ends on all of them at once. On a signal each saves by itself, and up to 64 are waited for.
ask_workers() {
    [ -n "$TRAINWARDEN_SAVE_SIGNAL" ] && left=64 || left=1
    while [ "$left" -gt 0 ] && read -r host _; do
        left=$((left - 1))
        timeout "$1" ssh -o BatchMode=yes -o ConnectTimeout=2 -- "${host%:*}" \
            /bin/sh "$0" "$1" </dev/null &
    done <"$TRAINWARDEN_HOSTFILE"
    wait
}

(
    PATH="$PATH:/usr/bin:/bin"
    if [ -n "$TRAINWARDEN_HOSTFILE" ] && ! is_any_rank ready && ! is_any_rank idle; then
        ask_workers "$1"
    elif [ -n "$TRAINWARDEN_SCRATCH" ]; then
        wait_for_save "$1"
    fi
) >/dev/null 2>&1
shift
[ $# -eq 0 ] || exec "$@"
