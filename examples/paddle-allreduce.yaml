# Two PaddlePaddle processes, one per pod, add up a number from each over gloo. Paddle's launcher
# needs no addresses: it reads the PADDLE_* variables that the controller sets.
#
# The image exists on the local cluster's real node (`trainwarden sandbox --image paddle`).
# Elsewhere, use any image with PaddlePaddle 3.
apiVersion: v1
kind: ConfigMap
metadata:
  name: paddle-allreduce
data:
  allreduce.py: |
    import paddle
    import paddle.distributed as dist

    dist.init_parallel_env()
    rank, ranks = dist.get_rank(), dist.get_world_size()

    # Each rank gives a digit of its own, so the sum shows who took part.
    total = paddle.to_tensor([10**rank])
    dist.all_reduce(total)
    print(f"rank {rank} of {ranks}: sum {total.item()}")
---
apiVersion: kubeflow.org/v1
kind: PaddleJob
metadata:
  name: paddle-allreduce
spec:
  paddleReplicaSpecs:
    Worker:
      replicas: 2
      restartPolicy: Never
      template:
        spec:
          containers:
            - name: paddle
              image: example.test/paddle:3.3
              command: [python, -m, paddle.distributed.launch, /scripts/allreduce.py]
              volumeMounts:
                - {name: scripts, mountPath: /scripts}
          volumes:
            - name: scripts
              configMap: {name: paddle-allreduce}
