apiVersion: v2
name: trainwarden
description: One controller for Kubeflow's training jobs, in which nothing is stuck without saying why
version: 0.1.0
appVersion: 0.1.0
dependencies:
  - {name: trainjob-crds, version: 0.1.0, condition: trainjob}
