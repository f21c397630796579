# Two ranks teach a tiny GPT-2 to count, with transformers' Trainer. Nothing is downloaded. After a
# hang or a lost pod, the job restarts and the script resumes from its last checkpoint.
#
# The image exists on the local cluster's real node: trainwarden sandbox --image transformers.
# Elsewhere, use any image with transformers and accelerate, and a shared volume for the hostPath.
apiVersion: v1
kind: ConfigMap
metadata:
  name: transformers-trainer
data:
  train.py: |
    import os

    import torch
    from transformers import GPT2Config, GPT2LMHeadModel, Trainer, TrainingArguments
    from transformers.trainer_utils import get_last_checkpoint

    def counting(size):
        rows = (torch.arange(size)[:, None] + torch.arange(16)) % 64
        return [{"input_ids": row, "labels": row} for row in rows]

    config = GPT2Config(
        vocab_size=64, n_embd=32, n_layer=2, n_head=2, bos_token_id=0, eos_token_id=0
    )
    arguments = TrainingArguments(
        output_dir="checkpoints",
        use_cpu=not torch.cuda.is_available(),
        learning_rate=3e-3,
        max_steps=300,
        logging_steps=50,
        eval_strategy="steps",
        eval_steps=100,
        save_steps=100,
        save_total_limit=2,
        ddp_find_unused_parameters=False,
    )
    trainer = Trainer(
        model=GPT2LMHeadModel(config),
        args=arguments,
        train_dataset=counting(4096),
        eval_dataset=counting(64),
    )
    os.makedirs(arguments.output_dir, exist_ok=True)
    trainer.train(resume_from_checkpoint=get_last_checkpoint(arguments.output_dir))
    trainer.save_model("model")
---
apiVersion: kubeflow.org/v1
kind: PyTorchJob
metadata:
  name: transformers-trainer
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
              configMap: {name: transformers-trainer}
            - name: output
              hostPath: {path: /var/lib/checkpoints/transformers-trainer, type: DirectoryOrCreate}
    Worker:
      replicas: 1
      restartPolicy: OnFailure
      template: *pod
