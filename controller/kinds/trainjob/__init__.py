"""TrainJob, of Kubeflow Trainer v2.

A TrainJob and its runtime describe a JobSet. We create that JobSet's pods ourselves: each Job that
it would have is one role, named `<replicated job>-<index>`.
"""
