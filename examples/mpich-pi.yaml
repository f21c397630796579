# MPICH starts two ranks on each of two workers, over SSH. They share out the terms of
# Nilakantha's series for pi.
#
# The image exists on the local cluster's real node (`trainwarden sandbox --image mpich`).
# Elsewhere, add mpi4py to mpi-operator's MPICH image.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: mpich-pi
spec:
  mpiImplementation: MPICH
  slotsPerWorker: 2
  runPolicy:
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: example.test/mpich:5
              # As args, so that the image's entrypoint first waits for the workers' names.
              # Without -n, mpirun fills every slot.
              args:
                - mpirun
                - python3
                - -c
                - |
                  import socket
                  from mpi4py import MPI

                  world = MPI.COMM_WORLD
                  mine = range(1 + world.rank, 100_000, world.size)
                  share = sum((-1) ** (k + 1) / (k * (k + 1) * (2 * k + 1)) for k in mine)
                  total, hosts = world.reduce(share), world.gather(socket.gethostname())
                  if world.rank == 0:
                      for rank, host in enumerate(hosts):
                          print(f"rank {rank} of {world.size} on {host}")
                      print(f"pi is about {3 + total:.10f}")
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            # With no command, a worker runs sshd.
            - name: worker
              image: example.test/mpich:5
