# Written by `make generate`. Do not edit.
apiVersion: monitoring.coreos.com/v1
kind: PrometheusRule
metadata:
  name: trainwarden
spec:
  groups:
  - name: trainwarden
    rules:
    - alert: TrainwardenDown
      expr: max by (service) (up{job="trainwarden"}) == 0 or absent(up{job="trainwarden"})
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: No replica answers. `kubectl describe pod` shows why it last exited.
    - alert: TrainwardenHasNoLeader
      expr: max by (service) (leader_election_master_status{job="trainwarden"}) == 0
      for: 5m
      labels: {severity: critical}
      annotations:
        summary: No replica runs jobs. See its /readyz, and who holds the Lease.
    - alert: TrainwardenNotReady
      expr: trainwarden_ready{job="trainwarden"} == 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A replica is not ready. Its /readyz has the cause.
    - alert: TrainwardenWatchSilent
      # A healthy watch is renewed every two minutes.
      expr: trainwarden_informer_last_contact_seconds{job="trainwarden"} > 300
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: The cache of {{ $labels.informer }} is stale. The log has the watch's error.
    - alert: TrainwardenPassesFailing
      expr: |
        sum by (service) (rate(controller_runtime_reconcile_errors_total{job="trainwarden"}[5m]))
        / sum by (service) (rate(controller_runtime_reconcile_total{job="trainwarden"}[5m])) > 0.2
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Over a fifth of passes fail. The log has their errors.
    - alert: TrainwardenBug
      expr: increase(controller_runtime_reconcile_panics_total{job="trainwarden"}[15m]) > 0
      labels: {severity: warning}
      annotations:
        summary: A pass hit a bug. Its job is Blocked as InternalError, and the log has the trace.
    - alert: TrainwardenQueueBacklog
      expr: sum by (service) (workqueue_depth{job="trainwarden"}) > 100
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Jobs wait for a worker. Check the pod's CPU and the API server's latency.
    - alert: TrainwardenJobsBlocked
      # Without the reasons that only mean a full cluster, or that have an alert of their own.
      expr: |
        max by (service, kind, reason) (trainwarden_jobs{job="trainwarden", state="Blocked",
          reason!~"GangNotAdmitted|QuotaExceeded|Unschedulable|SchedulingGated|NoProgress"}) > 0
      for: 30m
      labels: {severity: warning}
      annotations:
        summary: A {{ $labels.kind }} is Blocked as {{ $labels.reason }}, and may hold GPUs.
    - alert: TrainwardenJobsWithoutProgress
      expr: max by (service, job_namespace) (trainwarden_jobs_without_progress{job="trainwarden"}) > 0
      for: 5m
      labels: {severity: warning}
      annotations:
        summary: A job in {{ $labels.job_namespace }} has gone silent, and may hang on its GPUs.
    - alert: TrainwardenRecordsNotWritten
      expr: max by (service) (trainwarden_jobs_without_record{job="trainwarden"}) > 0
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: Jobs are missing from the history, and their TTLs wait. The log says why.
    - alert: TrainwardenNodeFailsJobs
      # Only the causes that point at the node.
      expr: |
        sum by (service, node) (
          increase(trainwarden_node_failures_total{job="trainwarden", cause=~"FabricFault|GpuFault|GpuUnavailable|NodeLost|UnexpectedAdmissionError"}[1h])
        ) >= 2
      # Just after a series begins, `increase` can extrapolate one failure to two.
      for: 2m
      labels: {severity: warning}
      annotations:
        summary: Jobs keep failing on node {{ $labels.node }}. `trainwarden usage -A` has the causes.
    - alert: TrainwardenWebhookCertificate
      expr: trainwarden_webhook_certificate_expiry_timestamp_seconds{job="trainwarden"} - time() < 604800
      for: 15m
      labels: {severity: warning}
      annotations:
        summary: The webhook's certificate is missing or ends within a week. The log says why.
  # These are for the team that owns job_namespace.
  - name: trainwarden-teams
    rules:
    - alert: TrainwardenJobFailed
      expr: |
        max by (service, job_namespace, kind, job_name, cause)
          (trainwarden_job_failed{job="trainwarden", cause!="Cancelled"})
      labels: {severity: info}
      annotations:
        summary: >-
          {{ $labels.kind }} {{ $labels.job_name }} failed ({{ $labels.cause }}).
          Run `trainwarden explain {{ $labels.job_name }} -n {{ $labels.job_namespace }}`.
    - alert: TrainwardenGpusIdle
      expr: sum by (service, job_namespace) (trainwarden_gpus_idle{job="trainwarden"}) > 0
      for: 30m
      labels: {severity: warning}
      annotations:
        summary: >-
          Jobs hold {{ $value }} GPUs and do nothing with them.
          Run `trainwarden usage -n {{ $labels.job_namespace }}`.
    - alert: TrainwardenGpuTimeLost
      # Over a quarter of a day's GPU time, and at least ten GPU-hours.
      expr: |
        (sum by (service, job_namespace) (increase(trainwarden_gpu_lost_seconds_total{job="trainwarden"}[1d])) > 36000)
        / sum by (service, job_namespace) (increase(trainwarden_gpu_seconds_total{job="trainwarden"}[1d])) > 0.25
      for: 1h
      labels: {severity: info}
      annotations:
        summary: >-
          {{ $value | humanizePercentage }} of the last day's GPU time did no work.
          Run `trainwarden usage -n {{ $labels.job_namespace }}`.
