# training-operator's MPIJob: mpirun reaches two workers with `kubectl exec`, and no SSH. They add
# up a number from each.
#
# A cluster has one version of MPIJob, and this needs `trainwarden manifests --mpijob-version v1`.
# The images exist on the local cluster's real node (`--image openmpi --image kubectl-delivery`).
# Elsewhere, use any image with Open MPI and mpi4py.
apiVersion: kubeflow.org/v1
kind: MPIJob
metadata:
  name: mpi-v1-allreduce
spec:
  slotsPerWorker: 1
  runPolicy:
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: mpi
              image: example.test/openmpi:5
              command:
                - mpirun
                - --allow-run-as-root
                - python3
                - -c
                - |
                  import socket
                  from mpi4py import MPI

                  # Each rank gives a digit of its own, so the sum shows who took part.
                  world = MPI.COMM_WORLD
                  total, hosts = world.reduce(10**world.rank), world.gather(socket.gethostname())
                  if world.rank == 0:
                      for rank, host in enumerate(hosts):
                          print(f"rank {rank} of {world.size} on {host}")
                      print(f"sum {total}")
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            # With no command, a worker sleeps.
            - name: mpi
              image: example.test/openmpi:5
