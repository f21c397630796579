# For `promtool test rules`. Each case has a sick install and a healthy one.
rule_files: [rules.yaml]
tests:
- interval: 1m
  input_series:
  - {series: 'up{job="trainwarden", service="sick", pod="a"}', values: '0x10'}
  - {series: 'up{job="trainwarden", service="well", pod="a"}', values: '0x10'}
  - {series: 'up{job="trainwarden", service="well", pod="b"}', values: '1x10'}
  - {series: 'leader_election_master_status{job="trainwarden", service="sick"}', values: '0x10'}
  - {series: 'leader_election_master_status{job="trainwarden", service="well", pod="a"}', values: '0x10'}
  - {series: 'leader_election_master_status{job="trainwarden", service="well", pod="b"}', values: '1x10'}
  - {series: 'trainwarden_ready{job="trainwarden", service="sick"}', values: '0x10'}
  - {series: 'trainwarden_ready{job="trainwarden", service="well"}', values: '1 0 0 0 1x6'}
  - {series: 'trainwarden_informer_last_contact_seconds{job="trainwarden", service="sick"}', values: '310+60x10'}
  - {series: 'trainwarden_informer_last_contact_seconds{job="trainwarden", service="well"}', values: '120x10'}
  promql_expr_test:
  - {expr: 'ALERTS{alertstate="firing"}', eval_time: 4m, exp_samples: []}
  - expr: count by (alertname, service) (ALERTS{alertstate="firing"})
    eval_time: 6m
    exp_samples:
    - {labels: '{alertname="TrainwardenDown", service="sick"}', value: 1}
    - {labels: '{alertname="TrainwardenHasNoLeader", service="sick"}', value: 1}
    - {labels: '{alertname="TrainwardenNotReady", service="sick"}', value: 1}
    - {labels: '{alertname="TrainwardenWatchSilent", service="sick"}', value: 1}

- interval: 1m
  input_series:
  - {series: 'up{job="trainwarden", service="well"}', values: '1x40'}
  - {series: 'controller_runtime_reconcile_total{job="trainwarden", service="sick"}', values: '0+10x40'}
  - {series: 'controller_runtime_reconcile_errors_total{job="trainwarden", service="sick"}', values: '0+5x40'}
  - {series: 'controller_runtime_reconcile_total{job="trainwarden", service="well"}', values: '0+10x40'}
  - {series: 'controller_runtime_reconcile_errors_total{job="trainwarden", service="well"}', values: '0+1x40'}
  - {series: 'controller_runtime_reconcile_panics_total{job="trainwarden", service="sick"}', values: '0x30 1x10'}
  - {series: 'controller_runtime_reconcile_panics_total{job="trainwarden", service="well"}', values: '0 1x40'}
  - {series: 'workqueue_depth{job="trainwarden", service="sick"}', values: '500x40'}
  - {series: 'workqueue_depth{job="trainwarden", service="well"}', values: '0x30 500x10'}
  - {series: 'trainwarden_jobs{job="trainwarden", service="sick", state="Blocked", reason="NodeLost"}', values: '1x40'}
  - {series: 'trainwarden_jobs{job="trainwarden", service="well", state="Blocked", reason="QuotaExceeded"}', values: '1x40'}
  - {series: 'trainwarden_jobs{job="trainwarden", service="well", state="Failed", reason="PodRejected"}', values: '1x40'}
  - {series: 'trainwarden_jobs_without_progress{job="trainwarden", service="sick", job_namespace="a"}', values: '1x40'}
  - {series: 'trainwarden_jobs_without_progress{job="trainwarden", service="well", job_namespace="a"}', values: '0x40'}
  - {series: 'trainwarden_jobs_without_record{job="trainwarden", service="sick", job_namespace="a"}', values: '1x40'}
  - {series: 'trainwarden_jobs_without_record{job="trainwarden", service="well", job_namespace="a"}', values: '_x30 1x10'}
  - {series: 'trainwarden_webhook_certificate_expiry_timestamp_seconds{job="trainwarden", service="sick"}', values: '0x40'}
  - {series: 'trainwarden_webhook_certificate_expiry_timestamp_seconds{job="trainwarden", service="well"}', values: '9000000x40'}
  promql_expr_test:
  - expr: count by (alertname, service) (ALERTS{alertstate="firing"})
    eval_time: 35m
    exp_samples:
    - {labels: '{alertname="TrainwardenPassesFailing", service="sick"}', value: 1}
    - {labels: '{alertname="TrainwardenBug", service="sick"}', value: 1}
    - {labels: '{alertname="TrainwardenQueueBacklog", service="sick"}', value: 1}
    - {labels: '{alertname="TrainwardenJobsBlocked", service="sick"}', value: 1}
    - {labels: '{alertname="TrainwardenJobsWithoutProgress", service="sick"}', value: 1}
    - {labels: '{alertname="TrainwardenRecordsNotWritten", service="sick"}', value: 1}
    - {labels: '{alertname="TrainwardenWebhookCertificate", service="sick"}', value: 1}

- interval: 1m
  input_series:
  - {series: 'up{job="trainwarden", service="well"}', values: '1x200'}
  - {series: 'trainwarden_job_failed{job="trainwarden", service="sick", job_namespace="a", job_name="j", cause="Exception"}', values: '1x200'}
  - {series: 'trainwarden_job_failed{job="trainwarden", service="well", job_namespace="a", job_name="j", cause="Cancelled"}', values: '1x200'}
  - {series: 'trainwarden_gpus_idle{job="trainwarden", service="sick", job_namespace="a", cause="AfterTheEnd"}', values: '3x200'}
  - {series: 'trainwarden_gpus_idle{job="trainwarden", service="well", job_namespace="a", cause="Starting"}', values: '_x170 8x30'}
  - {series: 'trainwarden_gpu_seconds_total{job="trainwarden", service="sick", job_namespace="a"}', values: '0+2000x200'}
  - {series: 'trainwarden_gpu_lost_seconds_total{job="trainwarden", service="sick", job_namespace="a"}', values: '0+1000x200'}
  - {series: 'trainwarden_gpu_seconds_total{job="trainwarden", service="well", job_namespace="a"}', values: '0+9000x200'}
  - {series: 'trainwarden_gpu_lost_seconds_total{job="trainwarden", service="well", job_namespace="a"}', values: '0+1000x200'}
  promql_expr_test:
  - expr: count by (alertname, service, job_namespace) (ALERTS{alertstate="firing"})
    eval_time: 180m
    exp_samples:
    - {labels: '{alertname="TrainwardenJobFailed", service="sick", job_namespace="a"}', value: 1}
    - {labels: '{alertname="TrainwardenGpusIdle", service="sick", job_namespace="a"}', value: 1}
    - {labels: '{alertname="TrainwardenGpuTimeLost", service="sick", job_namespace="a"}', value: 1}

# A node's series is absent until its first failure, and is then scraped once as 0.
- interval: 1m
  input_series:
  - {series: 'up{job="trainwarden", service="well"}', values: '1x60'}
  - {series: 'trainwarden_node_failures_total{job="trainwarden", service="sick", node="twice", cause="GpuFault"}', values: '_x10 0 1x19 2x30'}
  - {series: 'trainwarden_node_failures_total{job="trainwarden", service="sick", node="two-causes", cause="NodeLost"}', values: '_x10 0 1x49'}
  - {series: 'trainwarden_node_failures_total{job="trainwarden", service="sick", node="two-causes", cause="GpuUnavailable"}', values: '_x30 0 1x29'}
  - {series: 'trainwarden_node_failures_total{job="trainwarden", service="sick", node="two-leaders", cause="GpuFault", pod="a"}', values: '_x10 0 1x9 stale'}
  - {series: 'trainwarden_node_failures_total{job="trainwarden", service="sick", node="two-leaders", cause="GpuFault", pod="b"}', values: '_x30 0 1x29'}
  - {series: 'trainwarden_node_failures_total{job="trainwarden", service="sick", node="rejects", cause="UnexpectedAdmissionError"}', values: '_x30 0 2x29'}
  - {series: 'trainwarden_node_failures_total{job="trainwarden", service="well", node="once", cause="GpuFault"}', values: '_x10 0 1x49'}
  - {series: 'trainwarden_node_failures_total{job="trainwarden", service="well", node="bad-code", cause="Exception"}', values: '_x10 0 4x49'}
  promql_expr_test:
  - {expr: 'ALERTS{alertstate="firing"}', eval_time: 29m, exp_samples: []}
  - expr: count by (alertname, node) (ALERTS{alertstate="firing"})
    eval_time: 35m
    exp_samples:
    - {labels: '{alertname="TrainwardenNodeFailsJobs", node="twice"}', value: 1}
    - {labels: '{alertname="TrainwardenNodeFailsJobs", node="two-causes"}', value: 1}
    - {labels: '{alertname="TrainwardenNodeFailsJobs", node="two-leaders"}', value: 1}
    - {labels: '{alertname="TrainwardenNodeFailsJobs", node="rejects"}', value: 1}

- interval: 1m
  input_series: []
  promql_expr_test:
  - expr: count by (alertname) (ALERTS{alertstate="firing"})
    eval_time: 6m
    exp_samples:
    - {labels: '{alertname="TrainwardenDown"}', value: 1}
