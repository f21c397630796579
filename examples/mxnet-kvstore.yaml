# Two workers each push a number to a parameter server, and pull back the sum. MXNet finds its
# role and its scheduler in the DMLC_* variables that the controller sets.
#
# The image exists on the local cluster's real node (`trainwarden sandbox --image mxnet`).
# Elsewhere, use any image with MXNet 1.9.
apiVersion: kubeflow.org/v1
kind: MXJob
metadata:
  name: mxnet-kvstore
spec:
  jobMode: MXTrain
  mxReplicaSpecs:
    Scheduler:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: mxnet
              image: example.test/mxnet:1.9
              command:
                - python
                - -uc
                - |
                  # A scheduler or a server does all its work inside this import, and exits.
                  import mxnet as mx

                  store = mx.kv.create("dist_sync")
                  total = mx.nd.zeros(1)
                  store.init("total", total)

                  # Each worker gives a digit of its own, so the sum shows who took part.
                  store.push("total", mx.nd.array([10**store.rank]))
                  store.pull("total", out=total)
                  print(f"rank {store.rank} of {store.num_workers}: sum {total.asscalar():.0f}")
    Server:
      replicas: 1
      template: *pod
    Worker:
      replicas: 2
      template: *pod
