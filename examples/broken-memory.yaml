# One rank outgrows its memory limit. The gang restarts once, and then the job fails.
# `trainwarden explain oom` tells the story.
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: oom
  annotations:
    trainwarden.io/restart-scope: job
spec:
  runPolicy:
    backoffLimit: 1
  pytorchReplicaSpecs:
    Master:
      template: &pod
        spec:
          terminationGracePeriodSeconds: 1
          containers:
            - name: pytorch
              image: example.test/train:1
              resources:
                limits: {memory: 32Mi}
              command:
                - sh
                - -c
                - |
                  echo "rank $RANK, attempt $TRAINWARDEN_ATTEMPT"
                  sleep 8
                  echo "loading shard $RANK"
                  if [ "$RANK" = 2 ]; then exec tail /dev/zero; fi
                  sleep 600
    Worker:
      replicas: 2
      template: *pod
