# The part of run.sh for restarts in place. The kubelet restarts a container as soon as it fails,
# so each container waits at a gate until the controller has given it an attempt. The shell then
# stays, as the command's parent, to stop it when the controller says so.

# Sets `number` from a file, or to $2 if the file is missing or holds something else.
read_number() {
    number=
    [ -r "$1" ] && read -r number <"$1"
    case $number in '' | *[!0-9]*) number=$2 ;; esac
}

# POSIX does not require sleep to take fractions.
pause() {
    utility sleep "$1" 2>/dev/null || utility sleep 1
}

is_told_to_stop() {
    read_number "$TRAINWARDEN_CONTROL/stop" 0
    [ "$number" -ge "$TRAINWARDEN_ATTEMPT" ]
}

# An attempt is given to one container, by its restart count, and no later one may take it up.
is_open() {
    read_number "$TRAINWARDEN_CONTROL/run" 0
    [ "$number" -ge "$own_run" ] || return 1
    read_number "$TRAINWARDEN_CONTROL/attempt" 1
    [ "$number" -gt "$last_attempt" ]
}

leave_gate() {
    echo "trainwarden: this container only waited for another attempt." \
        "trainwarden explain has the last error" >&2
    exit 143
}

pass_gate() {
    local number own_run last_attempt
    read_number "$TRAINWARDEN_GATE/run" -1
    own_run=$((number + 1))
    echo "$own_run" >"$TRAINWARDEN_GATE/run"
    read_number "$TRAINWARDEN_GATE/attempt" 0
    last_attempt=$number

    trap leave_gate TERM INT
    until is_open; do pause 0.05; done
    export TRAINWARDEN_ATTEMPT="$number"
    echo "$number" >"$TRAINWARDEN_GATE/attempt"
}

# Runs the command, and exits with its code.
supervise() {
    # A background command would otherwise ignore two signals, and lose its input.
    exec 3<&0
    (
        trap - INT QUIT
        start "$@" <&3 3<&- 7>&- 8>&-
    ) &
    child=$! is_stopping=
    trap 'is_interrupted=1 is_stopping=1' TERM
    for signal in INT HUP QUIT USR1 USR2; do
        trap "is_interrupted=1; kill -$signal $child 2>/dev/null" "$signal"
    done

    # The watcher repeats its signal, because one that comes just before a wait does not end it.
    trap 'is_interrupted=1' ALRM
    while pause 0.25; do
        if is_told_to_stop; then kill -ALRM $$; fi
    done >/dev/null 2>&1 3<&- 7>&- 8>&- &
    watcher=$!

    # The shell would announce in the job's log each child that a signal ends.
    {
        code=
        until [ -n "$code$is_stopping" ] || is_told_to_stop; do wait_for_child; done
        # A shell that has only just been forked can lose any other signal.
        kill -KILL "$watcher"
        wait "$watcher"
        if [ -n "$is_stopping" ] || is_told_to_stop; then stop_descendants; fi
        until [ -n "$code" ]; do wait_for_child; done
    } 2>/dev/null

    # After an exit 0 the kubelet would end the pod, and not restart its container.
    [ "$code" -eq 0 ] && is_told_to_stop && exit 143
    exit "$code"
}

# Sets `code`, unless a trapped signal ends the wait, with a code that is not the child's.
wait_for_child() {
    is_interrupted=
    wait "$child"
    code=$?
    if [ -n "$is_interrupted" ] && [ "$code" -gt 128 ]; then code=; fi
}
