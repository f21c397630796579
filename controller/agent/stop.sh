# The part of run.sh that stops the command and all its descendants, and lets each of them save.
#
# Each process gets SIGTERM once, in this order:
#
# 1. Processes that handle it, and shells, which must not go on to their next command.
# 2. Other processes, once the handlers have exited, since a save may need them.
# 3. Readers of a pipe, such as tee, once nothing is left that could write to it.
#
# A program that handles the signal is a *guardian*. It keeps its helpers, such as DataLoader
# workers, until it exits. Only those of its descendants that may be ranks get the signal before.
#
# Lists hold process IDs, each with a space before it.

# In hundredths of a second: how long a process may take to freeze, or to pass a signal on.
TRAINWARDEN_PATIENCE=200

stop_descendants() {
    processes=" $child" signalled= guardians= deadline=
    list_processes
    original=$processes
    while [ -n "$processes" ]; do
        choose_due
        [ -z "$due" ] || signal_due
        read_clock
        # In any other stop, such as the pod's deletion, the kubelet keeps the time.
        if [ -z "$deadline" ] && is_told_to_stop; then
            deadline=$((now + TRAINWARDEN_GRACE_SECONDS * 100))
        fi
        if [ -n "$deadline" ] && [ "$now" -ge "$deadline" ]; then
            kill -KILL $processes
            return
        fi
        pause 0.05
        list_processes
    done
}

has() {
    case "$1 " in *" $2 "*) ;; *) return 1 ;; esac
}

read_clock() {
    read -r now _ </proc/uptime
    now=$((${now%.*} * 100 + 1${now#*.} - 100))
}

# Sets what /proc/PID/stat tells of a process. Fails if it has exited.
inspect() {
    read -r stat <"/proc/$1/stat" || return
    name=${stat#*\(}
    name=${name%\)*}
    set -- ${stat##*\) }
    [ $# -ge 32 ] && [ "$1" != Z ] || return
    # The kernel's flag PF_FORKNOEXEC is 64, and SIGTERM is bit 14 of a set of signals.
    state=$1 parent=$2 group=$3 is_fork=$(($7 & 64)) handles=$((${32} >> 14 & 1))
    # A DataLoader worker's handler only reports its death, which then fails its rank.
    case $name in pt_data_worker*) handles=0 ;; esac
}

# Updates `processes`, and sets `family` to each one's PID:PARENT. An orphan becomes our child
# only if we are PID 1. Otherwise we know it from an earlier listing, or by its process group.
list_processes() {
    local known="$processes" others= rest path pid pair
    processes= family=
    for path in /proc/[0-9]*; do
        pid=${path#/proc/}
        [ "$pid" != $$ ] && inspect "$pid" || continue
        if [ "$parent" = $$ ] || [ "$group" = $$ ] || has "$known" "$pid"; then
            processes="$processes $pid" family="$family $pid:$parent"
        else
            others="$others $pid:$parent"
        fi
    done
    while :; do
        rest=
        for pair in $others; do
            if has "$processes" "${pair#*:}"; then
                processes="$processes ${pair%:*}" family="$family $pair"
            else
                rest="$rest $pair"
            fi
        done
        [ "$rest" != "$others" ] || return 0
        others=$rest
    done
}

# True if an ancestor of the process $2 is in the list $1.
is_below() {
    local pair
    for pair in $family; do
        [ "${pair%:*}" = "$2" ] || continue
        has "$1" "${pair#*:}" || is_below "$1" "${pair#*:}"
        return
    done
    return 1
}

# Sets `words` to a process's command line. The shell drops the NULs between its words.
read_words() {
    words=
    read -r words <"/proc/$1/cmdline"
}

# For the process that was inspected last. A script that is run directly gives it its own name.
is_shell() {
    case $name in sh | ash | bash | dash | ksh | zsh) return 0 ;; esac
    read_words "$1"
    case ${words#/usr} in /bin/sh[!a-z]* | /bin/[bd]ash* | /bin/[kz]sh*) ;; *) return 1 ;; esac
}

# For the process that was inspected last: a Python program of its own, with a handler.
may_be_rank() {
    [ "$handles" = 1 ] && [ "$is_fork" = 0 ] || return
    read_words "$1"
    case $words in *'from multiprocessing.'*) return 1 ;; *python*) ;; *) return 1 ;; esac
}

reads_pipe() {
    [ -p "/proc/$1/fd/0" ] && ! [ "/proc/$1/fd/0" -ef "/proc/$$/fd/0" ]
}

# Sets `due` to the processes whose turn has come.
choose_due() {
    local pid turn current=3 turns= each
    for pid in $processes; do
        inspect "$pid" || continue
        if ! has "$original" "$pid"; then
            # It was started during the stop, perhaps to upload the save, and its parent waits.
            has "$processes" "$parent" && continue
            original="$original $pid"
        fi
        # A guardian stays one, although a handler may begin by uninstalling itself.
        if [ "$handles" = 1 ] && ! has "$guardians" "$pid" && ! is_shell "$pid"; then
            guardians="$guardians $pid"
        fi
        if has "$guardians" "$pid"; then
            turn=1 current=1
        elif [ "$handles" = 0 ] && reads_pipe "$pid"; then
            turn=3
        else
            is_shell "$pid" && turn=1 || turn=2
            [ "$current" = 1 ] || current=2
        fi
        has "$signalled" "$pid" || turns="$turns $pid:$turn"
    done
    due=
    for each in $turns; do
        pid=${each%:*}
        [ "${each#*:}" -le "$current" ] || continue
        if is_guarded "$pid"; then inspect "$pid" && may_be_rank "$pid" || continue; fi
        due="$due $pid"
    done
}

is_guarded() {
    local pid living=
    for pid in $guardians; do has "$processes" "$pid" && living="$living $pid"; done
    is_below "$living" "$1"
}

# A launcher or a script's trap may pass the signal on, and a second one could spoil a save. So a
# handler's descendants are frozen while it reacts. A signal that it sends them stays pending,
# where we can see it. Each generation then resumes in turn, parents first.
signal_due() {
    local pid pair handlers= frozen= forwarders= generation= next
    for pid in $due; do
        inspect "$pid" && [ "$handles" = 1 ] && handlers="$handlers $pid"
    done
    for pair in $family; do
        is_below "$handlers" "${pair%:*}" && frozen="$frozen ${pair%:*}"
        has "$processes" "${pair#*:}" || generation="$generation ${pair%:*}"
    done
    [ -z "$frozen" ] || kill -STOP $frozen
    wait_until are_frozen

    while [ -n "$generation" ]; do
        wait_until is_forwarding_over
        for pid in $generation; do
            if has_signal_pending "$pid" || { has "$due" "$pid" && kill -TERM "$pid"; }; then
                signalled="$signalled $pid"
                has "$handlers" "$pid" && forwarders="$forwarders $pid"
            fi
            has "$frozen" "$pid" && kill -CONT "$pid"
        done
        next=
        for pair in $family; do
            has "$generation" "${pair#*:}" && next="$next ${pair%:*}"
        done
        generation=$next
    done
}

wait_until() {
    read_clock
    local limit="$((now + TRAINWARDEN_PATIENCE))"
    until "$1" || [ "$now" -ge "$limit" ]; do
        pause 0.02
        read_clock
    done
}

are_frozen() {
    local pid
    for pid in $frozen; do
        inspect "$pid" && [ "$state" != T ] && [ "$state" != t ] && return 1
    done
    return 0
}

# False while a process of this generation may yet get the signal from one of its ancestors.
is_forwarding_over() {
    local pid living=
    for pid in $forwarders; do inspect "$pid" && living="$living $pid"; done
    for pid in $generation; do
        has "$due" "$pid" && is_below "$living" "$pid" && ! has_signal_pending "$pid" && return 1
    done
    return 0
}

has_signal_pending() {
    local key mask
    while read -r key mask; do
        [ "$key" = ShdPnd: ] || continue
        # SIGTERM is bit 2 of the fourth hexadecimal digit from the right.
        case $mask in *[4-7c-f]???) return 0 ;; *) return 1 ;; esac
    done <"/proc/$1/status"
    return 1
}
