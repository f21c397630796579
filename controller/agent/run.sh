# Runs a container's command with the agent. It works in dash, busybox ash and bash.
#
# The container's variables are this shell's variables too. So whatever is set before the command
# starts is local to a function that has returned by then, or is named TRAINWARDEN_*.

# bash takes these options from the container's SHELLOPTS.
{ set +aeuvx; } 2>/dev/null

# Runs a program even if the container's PATH leaves out the system's folders.
utility() {
    PATH="$PATH:/usr/bin:/bin" command "$@"
}

# The agent writes to the container's log, whatever a script or a launcher does with descriptors 1
# and 2. The targets let sitecustomize.py notice a script that has reused 7 or 8.
publish_log() {
    exec 7>&1 8>&2
    export TRAINWARDEN_OUT="/proc/$$/fd/7" TRAINWARDEN_LOG="/proc/$$/fd/8"
    TRAINWARDEN_OUT_TARGET=$(utility readlink "$TRAINWARDEN_OUT" 2>/dev/null)
    TRAINWARDEN_LOG_TARGET=$(utility readlink "$TRAINWARDEN_LOG" 2>/dev/null)
    export TRAINWARDEN_OUT_TARGET TRAINWARDEN_LOG_TARGET
}

# Python finds the agent by either of two variables. sitecustomize.py says why there are two.
publish_agent() {
    local agent="${0%/*}"
    if [ -d "$agent/lib" ] && [ -z "${PYTHONUSERBASE+set}" ]; then
        export PYTHONUSERBASE="$agent"
    fi
    if [ -n "$PYTHONPATH" ]; then
        export PYTHONPATH="$agent:$PYTHONPATH"
        return
    fi
    local word text="$*"
    for word; do
        case $word in *.sh | *.bash) [ -f "$word" ] && text=$text$(utility cat "$word") ;; esac
    done 2>/dev/null
    case $text in
    # The command or its script has a default for PYTHONPATH, which ours would displace.
    *'${PYTHONPATH:'[-=][!}]*) ;;
    *) export PYTHONPATH="$agent" TRAINWARDEN_PYTHONPATH_WAS_EMPTY=1 ;;
    esac
}

# The scratch volume outlives a container, and its files speak of the last one's processes.
clear_scratch() {
    [ -n "$TRAINWARDEN_SCRATCH" ] || return 0
    set -- "$TRAINWARDEN_SCRATCH"
    utility rm -f "$1/leaving" "$1/trainings" "$1"/rank-* 2>/dev/null
}

# Prints the option that gives the agent to the sessions of an sshd, which inherit no variables.
# Fails if that sshd cannot take it.
sshd_option() (
    agent=${0%/*}
    config=$("$@" -T 2>/dev/null)
    case $config in *setenv*)
        # sshd heeds only the first SetEnv, so ours would hide the image's.
        echo "trainwarden: sshd has a SetEnv, so its ranks run without the agent" >&2
        return 1
        ;;
    esac
    # sshd closes all but its standard descriptors.
    [ -n "$TRAINWARDEN_GATE" ] || TRAINWARDEN_OUT="/proc/$$/fd/1" TRAINWARDEN_LOG="/proc/$$/fd/2"
    option="SetEnv=TRAINWARDEN_OUT=$TRAINWARDEN_OUT TRAINWARDEN_LOG=$TRAINWARDEN_LOG"
    # MPICH and Intel MPI overwrite those two with the launcher's, which mean nothing in this pod.
    option="$option TRAINWARDEN_OUT_OF_SSHD=$TRAINWARDEN_OUT"
    option="$option TRAINWARDEN_LOG_OF_SSHD=$TRAINWARDEN_LOG"
    for name in CONTROL STALL_SECONDS SCRATCH JOB_UID POD_FOLDERS SAVE_SIGNAL SAVE_PERIODICALLY \
        RESUME STATUS_TOKEN; do
        eval "value=\$TRAINWARDEN_$name"
        [ -z "$value" ] || option="$option TRAINWARDEN_$name=$value"
    done

    # SetEnv would also override a value that sessions get from these files or from the client.
    config=$config$(
        utility cat /etc/environment /etc/security/pam_env.conf ~/.ssh/environment 2>/dev/null
    )
    case $config in
    *PYTHONPATH* | *'acceptenv PYTHON'* | *'acceptenv *'*) ;;
    *) option="$option PYTHONPATH=$agent TRAINWARDEN_PYTHONPATH_WAS_EMPTY=1" ;;
    esac
    case $config in
    *PYTHONUSERBASE*) ;;
    *) [ -d "$agent/lib" ] && option="$option PYTHONUSERBASE=$agent" ;;
    esac
    "$@" -t -o "$option" 2>/dev/null && echo "$option"
)

# Prints why the container runtime could not have started this program, or nothing.
why_not_runnable() (
    case $1 in
    */*)
        [ -f "$1" ] && [ -x "$1" ] && return
        [ -e "$1" ] && echo "$1: Permission denied" && return
        ;;
    *)
        set -f
        IFS=:
        for folder in ${PATH:-/usr/bin:/bin}; do
            [ -f "${folder:-.}/$1" ] && [ -x "${folder:-.}/$1" ] && return
        done
        ;;
    esac
    echo "$1: command not found"
)

# Ends as a container that cannot start does, because a failure policy may match its exit code.
exit_unless_runnable() {
    set -- "$(why_not_runnable "$1")"
    [ -n "$1" ] || return 0
    printf '%s\n' "$1" >&2
    [ -w /dev/termination-log ] && printf '%s' "$1" >/dev/termination-log
    exit 128
}

# True for a name that some shell drops, or sets by itself.
is_altered_by_shells() {
    case $1 in
    *[!A-Za-z0-9_]* | [0-9]* | _ | BASH* | COMP_WORDBREAKS | DIRSTACK | EPOCH* | FUNCNAME) ;;
    GROUPS | HISTCMD | IFS | LINENO | OLDPWD | OPTARG | OPTERR | OPTIND | PATH | PIPESTATUS) ;;
    POSIXLY_CORRECT | PPID | PS[124] | PWD | RANDOM | SECONDS | SHELLOPTS | SHLVL | SRANDOM) ;;
    *) return 1 ;;
    esac
}

# Replaces this shell with the command. env puts back the variables that the shell has altered,
# from the kernel's copy of those that the container started with.
start() {
    exit_unless_runnable "$1"
    # A shell cannot hold the NUL that ends each entry. No UTF-8 text has the byte 0377.
    TRAINWARDEN_ENTRIES=$(utility tr '\000' '\377' 2>/dev/null <"/proc/$$/environ")
    if [ -z "$TRAINWARDEN_ENTRIES" ] || [ ! -x /usr/bin/env ]; then
        echo "trainwarden: without tr and /usr/bin/env, a variable such as a.b may be lost" >&2
        exec "$@"
    fi
    # env would take such a program for a variable or an option.
    case $1 in *=* | -) set -- nice -n 0 "$@" ;; esac

    TRAINWARDEN_OPTIONS="-u _ -u OLDPWD -u PATH -u POSIXLY_CORRECT -u PWD -u SHLVL"
    TRAINWARDEN_REFERENCES=
    # dash and busybox make a background command ignore these signals, and no trap undoes that.
    if [ -n "$TRAINWARDEN_GATE" ] && /usr/bin/env --default-signal=INT -i 2>/dev/null; then
        TRAINWARDEN_OPTIONS="$TRAINWARDEN_OPTIONS --default-signal=INT,QUIT"
    fi
    # A node's audit log may record arguments, so values go by reference where env has -S.
    /usr/bin/env -S -i 2>/dev/null && TRAINWARDEN_COUNT=0 || TRAINWARDEN_COUNT=

    set -f
    IFS=$(printf '\377')
    for TRAINWARDEN_ENTRY in $TRAINWARDEN_ENTRIES; do
        is_altered_by_shells "${TRAINWARDEN_ENTRY%%=*}" || continue
        if [ -z "$TRAINWARDEN_COUNT" ]; then
            set -- "$TRAINWARDEN_ENTRY" "$@"
            continue
        fi
        TRAINWARDEN_COUNT=$((TRAINWARDEN_COUNT + 1))
        export "TRAINWARDEN_ENTRY_$TRAINWARDEN_COUNT=$TRAINWARDEN_ENTRY"
        TRAINWARDEN_OPTIONS="$TRAINWARDEN_OPTIONS -u TRAINWARDEN_ENTRY_$TRAINWARDEN_COUNT"
        TRAINWARDEN_REFERENCES="$TRAINWARDEN_REFERENCES \${TRAINWARDEN_ENTRY_$TRAINWARDEN_COUNT}"
    done
    IFS=' '
    [ -n "$TRAINWARDEN_COUNT" ] || exec /usr/bin/env $TRAINWARDEN_OPTIONS -- "$@"
    exec /usr/bin/env -S "$TRAINWARDEN_OPTIONS -- $TRAINWARDEN_REFERENCES" "$@"
}

clear_scratch
publish_log
publish_agent "$@"
if [ "${1##*/}" = sshd ] && TRAINWARDEN_SSHD_OPTION=$(sshd_option "$@"); then
    set -- "$@" -o "$TRAINWARDEN_SSHD_OPTION"
fi
[ -n "$TRAINWARDEN_GATE" ] || start "$@"

. "${0%/*}/stop.sh"
. "${0%/*}/gate.sh"
pass_gate
supervise "$@"
