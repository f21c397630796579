# Two workers fit a line with MultiWorkerMirroredStrategy, which finds its peers in TF_CONFIG.
#
# The image exists on the local cluster's real node (`trainwarden sandbox --image tensorflow`).
# Elsewhere, use any image with TensorFlow 2.
apiVersion: kubeflow.org/v1
kind: TFJob
metadata:
  name: tensorflow-mirrored
spec:
  # By default the job would end with worker 0.
  successPolicy: AllWorkers
  tfReplicaSpecs:
    Worker:
      replicas: 2
      template:
        spec:
          containers:
            - name: tensorflow
              image: example.test/tensorflow:2.18
              command:
                - python
                - -uc
                - |
                  import tensorflow as tf

                  strategy = tf.distribute.MultiWorkerMirroredStrategy()
                  rank = strategy.cluster_resolver.task_id
                  with strategy.scope():
                      slope = tf.Variable(0.0)

                  # Each worker's data has a slope of its own: 1, 2 and so on. With the gradients
                  # averaged, all arrive at the mean.
                  x = tf.linspace(-1.0, 1.0, 64)
                  y = (rank + 1) * x

                  def gradient():
                      with tf.GradientTape() as tape:
                          loss = tf.reduce_mean((slope * x - y) ** 2)
                      return tape.gradient(loss, slope)

                  for _ in range(30):
                      slope.assign_sub(strategy.reduce("MEAN", strategy.run(gradient), axis=None))

                  ranks = strategy.num_replicas_in_sync
                  print(f"rank {rank} of {ranks}: slope {slope.numpy():.3f}")
