"""`trainwarden convert`: turns a job of kubeflow.org into a TrainJob and its runtime."""
