# Three JAX processes, one per pod, add up a number from each with psum over gloo.
#
# The image exists on the local cluster's real node (`trainwarden sandbox --image jax`).
# Elsewhere, use any image with JAX 0.7 or later.
apiVersion: kubeflow.org/v1
kind: JAXJob
metadata:
  name: jax-psum
spec:
  jaxReplicaSpecs:
    Worker:
      replicas: 3
      template:
        spec:
          containers:
            - name: jax
              image: example.test/jax:0.10
              command:
                - python
                - -c
                - |
                  from os import environ

                  import jax
                  import numpy as np

                  jax.config.update("jax_cpu_collectives_implementation", "gloo")
                  jax.distributed.initialize(
                      f"{environ['COORDINATOR_ADDRESS']}:{environ['COORDINATOR_PORT']}",
                      num_processes=int(environ["NUM_PROCESSES"]),
                      process_id=int(environ["PROCESS_ID"]),
                  )
                  rank, ranks = jax.process_index(), jax.process_count()

                  # Each rank gives a digit of its own, so the sum shows who took part.
                  add_up = jax.pmap(lambda x: jax.lax.psum(x, "pods"), axis_name="pods")
                  total = np.asarray(add_up(np.array([10**rank])))[0]
                  print(f"rank {rank} of {ranks}: sum {total}")
                  jax.distributed.shutdown()
