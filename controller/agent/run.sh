# Runs a container's command with the agent. It is POSIX sh, and needs no program but sleep.

agent=${0%/*}
export PYTHONPATH="$agent${PYTHONPATH:+:$PYTHONPATH}"
# A launcher may redirect or prefix what its ranks print, so they write to the container's log.
export TRAINWARDEN_OUT="/proc/$$/fd/1" TRAINWARDEN_LOG="/proc/$$/fd/2"
if [ -n "$TRAINWARDEN_GATE" ]; then
    # This shell then stays, and its own stderr is silenced while it waits.
    exec 4>&2
    TRAINWARDEN_LOG="/proc/$$/fd/4"
fi

if [ "${1##*/}" = sshd ]; then
    # An SSH session inherits no variables. Ours would hide a SetEnv of the image's own.
    session="SetEnv=PYTHONPATH=$agent TRAINWARDEN_LOG=$TRAINWARDEN_LOG"
    session="$session TRAINWARDEN_OUT=$TRAINWARDEN_OUT TRAINWARDEN_CONTROL=$TRAINWARDEN_CONTROL"
    session="$session TRAINWARDEN_STALL_SECONDS=$TRAINWARDEN_STALL_SECONDS"
    case $("$@" -T 2>/dev/null) in
    *setenv*) echo "trainwarden: sshd has a SetEnv, so its ranks run without the agent" >&2 ;;
    *) "$@" -t -o "$session" 2>/dev/null && set -- "$@" -o "$session" ;;
    esac
    unset session
fi

[ -n "$TRAINWARDEN_GATE" ] || exec "$@"

# The rest is for restarts in place. The kubelet restarts a container as soon as it fails, so
# each container waits at a gate until the controller has given it an attempt.

# Sets `number` from a file, or to $2 if the file is missing or holds something else.
read_number() {
    number=
    [ -r "$1" ] && read -r number <"$1"
    case $number in '' | *[!0-9]*) number=$2 ;; esac
}

pause() {
    sleep "$1" 2>/dev/null || sleep 1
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

read_number "$TRAINWARDEN_GATE/run" -1
own_run=$((number + 1))
echo "$own_run" >"$TRAINWARDEN_GATE/run"
read_number "$TRAINWARDEN_GATE/attempt" 0
last_attempt=$number

last_words="this container only waited for another attempt. trainwarden explain has the last error"
trap 'echo "trainwarden: $last_words" >&2; exit 143' TERM INT
until is_open; do pause 0.05; done
export TRAINWARDEN_ATTEMPT="$number"
echo "$number" >"$TRAINWARDEN_GATE/attempt"

# A background command would otherwise ignore two signals, and lose its input.
exec 3<&0
(
    trap - INT QUIT
    exec "$@" <&3 3<&- 4>&-
) &
child=$!
for signal in TERM INT HUP QUIT USR1 USR2; do
    trap "is_interrupted=1; kill -$signal $child 2>/dev/null" "$signal"
done

(
    until is_told_to_stop; do pause 0.25; done
    kill -TERM "$child"
    sleep "$TRAINWARDEN_GRACE_SECONDS"
    kill -KILL "$child"
) >/dev/null 2>&1 3<&- 4>&- &
watcher=$!

while :; do
    is_interrupted=
    wait "$child" 2>/dev/null
    code=$?
    # A trapped signal ends the wait too, with a code above 128 that is not the child's.
    [ -n "$is_interrupted" ] && [ "$code" -gt 128 ] || break
done
# A shell that has only just been forked can lose any other signal.
# The wait keeps bash from announcing the kill in the job's log.
{ kill -KILL "$watcher"; wait "$watcher"; } 2>/dev/null

# After an exit 0 the kubelet would end the pod, and not restart its container.
[ "$code" -eq 0 ] && is_told_to_stop && exit 143
exit "$code"
