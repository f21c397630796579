# A master and two workers grow one model together. The master also runs the tracker, through
# which they find each other.
#
# The image exists on the local cluster's real node (`trainwarden sandbox --image xgboost`).
# Elsewhere, use any image with XGBoost 3.4. The tracker of 2.1 ignores the port that it is given.
apiVersion: kubeflow.org/v1
kind: XGBoostJob
metadata:
  name: xgboost-train
spec:
  xgbReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: xgboost
              image: example.test/xgboost:3.4
              command:
                - python
                - -c
                - |
                  import socket
                  import time
                  from os import environ

                  import numpy as np
                  import xgboost as xgb

                  def resolve(name):
                      # A pod's name is in DNS only once the pod is Ready.
                      while True:
                          try:
                              return socket.gethostbyname(name)
                          except socket.gaierror:
                              time.sleep(1)

                  host, port = resolve(environ["MASTER_ADDR"]), int(environ["MASTER_PORT"])
                  is_master = environ["RANK"] == "0"
                  if is_master:
                      tracker = xgb.RabitTracker(int(environ["WORLD_SIZE"]), host, port, "task")
                      tracker.start()

                  with xgb.collective.CommunicatorContext(
                      dmlc_tracker_uri=host,
                      dmlc_tracker_port=port,
                      dmlc_task_id=environ["RANK"].zfill(6),  # The tracker sorts these as text.
                      dmlc_retry=30,  # It may not be listening yet.
                  ):
                      rank, ranks = xgb.collective.get_rank(), xgb.collective.get_world_size()

                      # Each rank sees y = x² only from x = rank to rank + 1. Alone, it could
                      # predict nothing outside that stretch.
                      x = rank + np.random.default_rng(rank).random((1000, 1))
                      model = xgb.train({"nthread": 1}, xgb.DMatrix(x, label=x**2), 30)

                      middles = np.arange(ranks).reshape(-1, 1) + 0.5
                      squares = " ".join(f"{y:.2f}" for y in model.inplace_predict(middles))
                      print(f"rank {rank} of {ranks}: squares {squares}")

                  if is_master:
                      tracker.wait_for()  # The job ends with the master, so it leaves last.
    Worker:
      replicas: 2
      template: *pod
