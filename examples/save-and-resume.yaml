# A stock script for transformers' Trainer, which neither saves in time nor resumes. With the one
# annotation, it is saved before any planned stop and goes on from the same step. Meanwhile, try
#
#   trainwarden jobs
#   trainwarden suspend save-and-resume
#   trainwarden resume save-and-resume
#   trainwarden explain save-and-resume
#
# The image exists on the local cluster's real node: trainwarden sandbox --image transformers.
# Elsewhere, use any image with transformers and accelerate, and a shared volume for the hostPath.
apiVersion: v1
kind: ConfigMap
metadata:
  name: save-and-resume
data:
  train.py: |
    import time

    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments

    def collate(rows):
        time.sleep(0.1)  # Stands for the time that a real model's step takes.
        return {"input_ids": torch.stack(rows), "labels": torch.stack(rows)}

    config = GPT2Config(
        vocab_size=64, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    arguments = TrainingArguments(
        output_dir="/output",
        use_cpu=not torch.cuda.is_available(),
        learning_rate=3e-3,
        max_steps=120,
        logging_steps=20,
        disable_tqdm=True,
        ddp_find_unused_parameters=False,
    )
    counting = list((torch.arange(256)[:, None] + torch.arange(16)) % 64)
    Trainer(GPT2LMHeadModel(config), arguments, collate, counting).train()
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: save-and-resume
  annotations:
    trainwarden.io/recovery: auto
spec:
  nprocPerNode: "1"
  pytorchReplicaSpecs:
    Master:
      replicas: 1
      template: &pod
        spec:
          containers:
            - name: pytorch
              image: example.test/transformers:5
              command: [torchrun, /scripts/train.py]
              env:
                - {name: OMP_NUM_THREADS, value: "1"}
              volumeMounts:
                - {name: scripts, mountPath: /scripts}
                - {name: output, mountPath: /output}
          volumes:
            - name: scripts
              configMap: {name: save-and-resume}
            - name: output
              hostPath: {path: /var/lib/checkpoints/save-and-resume, type: DirectoryOrCreate}
    Worker:
      replicas: 1
      template: *pod
