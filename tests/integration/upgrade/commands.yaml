# Every released command, with its flags. The changelog names any that a release takes away.
trainwarden: >
  --version -h --help
cancel: >
  --timeout argument-1 -l --selector --dry-run --kubeconfig --context -n --namespace -h --help
completion: >
  argument-1 -h --help
convert: >
  argument-1 --strict --gang-scheduler-name -h --help
demo: >
  --simulated -h --help
doctor: >
  --gang-scheduler-name -o --output --kubeconfig --context -n --namespace -h --help --controller
  --trainjob
exec: >
  argument-1 argument-2 --replica -c --container -i --stdin -t --tty --dry-run --kubeconfig
  --context -n --namespace -h --help
explain: >
  argument-1 -o --output --kubeconfig --context -n --namespace -h --help
install: >
  --watch-namespace --image --replicas --webhook --no-webhook --enable-scheme --trainjob
  --no-trainjob --runtime-image --mpijob-version --timeout --kubeconfig --context -n --namespace -h
  --help
jobs: >
  -A --all-namespaces -w --watch -o --output --kubeconfig --context -n --namespace -h --help
  argument-1 -l --selector --state --sort-by --by-cause
logs: >
  argument-1 -f --follow -c --container --tail --replica --kubeconfig --context -n --namespace -h
  --help --since --timestamps -p --previous
manifests: >
  --crds --namespace -n --watch-namespace --replicas --webhook --image --enable-scheme
  --mpijob-version -h --help --trainjob --runtimes --runtime-image --no-webhook --no-trainjob
restart: >
  --timeout argument-1 -l --selector --dry-run --kubeconfig --context -n --namespace -h --help
resubmit: >
  argument-1 --name --image -f --follow --dry-run -o --output --kubeconfig --context -n --namespace
  -h --help
resume: >
  argument-1 -l --selector --dry-run --kubeconfig --context -n --namespace -h --help
run: >
  --version --kubeconfig --context --master --namespace --enable-scheme --gang-scheduler-name
  --health-probe-bind-address --metrics-bind-address --webhook-bind-address --kube-api-qps
  --kube-api-burst --controller-threads --leader-elect --leader-election-id
  --leader-election-namespace --cache-sync-timeout --blocked-after --restart-scope --failure-policy
  --start-timeout --force-delete-after --sidecar-grace --cluster-domain
  --pytorch-init-container-image --pytorch-init-container-max-tries
  --pytorch-init-container-requests --pytorch-init-container-limits
  --pytorch-init-container-template-file --mpi-kubectl-delivery-image --log-format --log-level
  --termination-log -h --help --trainjob --no-progress-after --no-read-logs --no-keep-logs
  --read-node-health --unhealthy-node-signals --trust-exit-zero --hang-timeout --progress-pattern
  --agent --restart-in-place --avoid-bad-nodes --ttl-after-finished --active-deadline
  --backoff-limit --clean-pod-policy --mpi-kubectl-delivery-resources
sandbox: >
  --simulated --image -h --help --nodes
stacks: >
  argument-1 --timeout -o --output --kubeconfig --context -n --namespace -h --help
submit: >
  argument-1 -f --follow --dry-run --kubeconfig --context -n --namespace -h --help
suspend: >
  argument-1 -l --selector --dry-run --kubeconfig --context -n --namespace -h --help
uninstall: >
  --watch-namespace --timeout --kubeconfig --context -n --namespace -h --help
usage: >
  argument-1 -A --all-namespaces -l --selector -o --output --kubeconfig --context -n --namespace -h
  --help
validate: >
  argument-1 --server --render -o --output --kubeconfig --context -n --namespace -h --help --strict
  --gang-scheduler-name
wait: >
  argument-1 --timeout -o --output --kubeconfig --context -n --namespace -h --help -l --selector
  --for --blocked-timeout
