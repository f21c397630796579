apiVersion: v2
name: trainjob-crds
description: The CRDs of TrainJob and its runtimes
version: 0.1.0
