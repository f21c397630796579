# Two ranks fit a small network with Lightning's Trainer. Nothing is downloaded. After a hang or a
# lost pod, the job restarts and the script resumes from its last checkpoint.
#
# The image exists on the local cluster's real node: trainwarden sandbox --image transformers.
# Elsewhere, use any image with Lightning, and a shared volume for the hostPath.
apiVersion: v1
kind: ConfigMap
metadata:
  name: lightning-trainer
data:
  train.py: |
    import os

    import lightning as L
    import torch
    from lightning.pytorch.callbacks import ModelCheckpoint
    from torch import nn
    from torch.utils.data import DataLoader, TensorDataset

    class Regression(L.LightningModule):
        def __init__(self):
            super().__init__()
            self.net = nn.Sequential(nn.Linear(2, 32), nn.Tanh(), nn.Linear(32, 1))

        def training_step(self, batch, index):
            loss = nn.functional.mse_loss(self.net(batch[0]), batch[1])
            self.log("loss", loss, prog_bar=True)
            return loss

        def validation_step(self, batch, index):
            loss = nn.functional.mse_loss(self.net(batch[0]), batch[1])
            self.log("val_loss", loss, prog_bar=True, sync_dist=True)

        def configure_optimizers(self):
            return torch.optim.Adam(self.parameters(), lr=0.02)

    def points(size):
        x = torch.rand(size, 2) * 2 - 1
        y = torch.sin(3 * x[:, :1]) + x[:, 1:] ** 2
        return DataLoader(TensorDataset(x, y), batch_size=8)

    L.seed_everything(0)
    # Lightning's default folder is new in each run, so a restarted job would find nothing there.
    checkpoints = ModelCheckpoint(dirpath="checkpoints", save_last=True)
    trainer = L.Trainer(
        strategy="ddp",
        num_nodes=int(os.environ["PET_NNODES"]),
        max_epochs=3,
        callbacks=[checkpoints],
    )
    trainer.fit(Regression(), points(1600), points(64), ckpt_path="last")
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: lightning-trainer
  annotations:
    # Shorter than the 10 minutes after which NCCL's own watchdog ends the ranks.
    trainwarden.io/hang-timeout: 5m
spec:
  nprocPerNode: "1"
  runPolicy:
    backoffLimit: 6
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      restartPolicy: OnFailure
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: example.test/transformers:5
              command: [torchrun, /scripts/train.py]
              workingDir: /output
              env:
                - {name: OMP_NUM_THREADS, value: "1"}
              volumeMounts:
                - {name: scripts, mountPath: /scripts}
                - {name: output, mountPath: /output}
          volumes:
            - name: scripts
              configMap: {name: lightning-trainer}
            - name: output
              hostPath: {path: /var/lib/checkpoints/lightning-trainer, type: DirectoryOrCreate}
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template: *pod
