# mpirun reaches two workers over SSH, and each integrates half of 4 / (1 + x²) from 0 to 1.
# Nothing runs as root.
#
# The image exists on the local cluster's real node. Elsewhere, add mpi4py to mpi-operator's
# Open MPI image.
apiVersion: kubeflow.org/v2beta1
kind: MPIJob
metadata:
  name: mpi-pi
spec:
  slotsPerWorker: 1
  sshAuthMountPath: /home/mpiuser/.ssh
  runPolicy:
    cleanPodPolicy: Running
  mpiReplicaSpecs:
    Launcher:
      replicas: 1
      template:
        spec:
          containers:
            - name: launcher
              image: example.test/openmpi:5
              securityContext: {runAsUser: 1000}
              # As args, so that the image's entrypoint first waits for the workers' names.
              args:
                - mpirun
                - -n
                - "2"
                - python3
                - -c
                - |
                  import socket
                  from mpi4py import MPI

                  world = MPI.COMM_WORLD
                  print(f"rank {world.rank} of {world.size} on {socket.gethostname()}", flush=True)

                  strips = 1_000_000
                  mine = range(world.rank, strips, world.size)
                  area = sum(4 / (1 + ((i + 0.5) / strips) ** 2) for i in mine) / strips
                  pi = world.reduce(area)
                  if world.rank == 0:
                      print(f"pi is about {pi:.10f}")
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: worker
              image: example.test/openmpi:5
              securityContext: {runAsUser: 1000}
              command: [/usr/sbin/sshd, -De, -f, /home/mpiuser/.sshd_config]
