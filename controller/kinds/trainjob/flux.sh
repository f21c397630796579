#!/bin/bash
# Runs this pod's Flux broker. The first pod's broker also runs the job's command on all pods.
#
#     flux.sh HOSTS DOMAIN NODES PROCESSES DEVICES [COMMAND...]
#
# HOSTS is a Flux host list, and PROCESSES and DEVICES are the numbers on each node.
set -e
hosts=$1 domain=$2 nodes=$3 processes=$4 devices=$5
shift 5
view=/mnt/flux/view
home=/mnt/flux/config
socket=local://$home/run/flux/local

# The view comes last, so that the image's own Python and its packages win.
export PATH=$PATH:$view/bin
for packages in "$view"/lib/python3*/site-packages; do
    export PYTHONPATH=${PYTHONPATH:+$PYTHONPATH:}$packages
done

# A container that restarts must not resume the queue that its last broker left.
rm -rf "$home"
mkdir -p "$home/etc" "$home/run/flux" "$home/state"

# Flux's users source this file to reach the broker from `kubectl exec`.
printf 'export PATH=%q PYTHONPATH=%q fluxsocket=%q\n' \
    "$PATH" "$PYTHONPATH" "$socket" >/mnt/flux/flux-view.sh

# Flux refuses a key that other users can read.
(umask 077 && cat /curve/curve.cert >"$home/curve.cert")

resources=(--hosts="$hosts" --cores="$(seq -s, 0 $((processes - 1)))")
[ "$devices" = 0 ] || resources+=(--gpus="$(seq -s, 0 $((devices - 1)))")
flux R encode "${resources[@]}" >"$home/R"

# A pod may have fewer cores than processes. If Flux checked that, it would never use the pod.
cat >"$home/etc/broker.toml" <<END
[access]
allow-guest-user = true
allow-root-owner = true

[resource]
path = "$home/R"
noverify = true

[bootstrap]
curve_cert = "$home/curve.cert"
default_port = 8050
default_bind = "tcp://${FLUX_NETWORK_DEVICE:-eth0}:%p"
default_connect = "tcp://%h${domain:+.$domain}:%p"
hosts = [{ host = "$hosts" }]

[sched-fluxion-qmanager]
queue-policy = "${FLUX_QUEUE_POLICY:-fcfs}"
END
broker=(
    flux broker --config-path="$home/etc" -Stbon.fanout=256
    -Srundir="$home/run/flux" -Sstatedir="$home/state" -Slocal-uri="$socket"
)

if [ "$JOB_COMPLETION_INDEX" = 0 ]; then
    [ $# = 0 ] && exec "${broker[@]}" sleep infinity
    # Trainer splits a command at its spaces, so some are written as a single word.
    [ $# = 1 ] && set -f && set -- $1
    # Kubernetes has given the pod its CPUs. Flux would bind every pod's tasks to the same few.
    exec "${broker[@]}" flux run --nodes="$nodes" --tasks-per-node="$processes" --exclusive \
        --setopt=cpu-affinity=off "$@"
fi

# The other brokers exit with 0 whether or not the command has succeeded. So they start again, for
# the first pod's next try, until their pods are deleted.
trap 'kill $! 2>/dev/null; wait; exit 143' TERM
while true; do
    "${broker[@]}" &
    wait $! || true
    rm -rf "$home"/run/flux/*
    sleep 1
done
