# Recorded from hack/log_corpus/second.yaml, and model-labelled. test_corpus.py describes the fields.
anomaly.master-0: {class: NotFinite, says: returned nan values, at: "train.py:9", rank: 0}
cleanup-fails.master-0: {class: PeerLost, says: Connection closed by peer, at: "train.py:6", rank: 0}
cleanup-fails.worker-0: {class: Exception, says: Target 7 is out of bounds, at: "train.py:5", rank: 1}
download-fails.master-0: {class: ServiceError, says: Connection refused, at: "train.py:4"}
empty-checkpoint.master-0: {class: BadCheckpoint, says: EOFError, at: "train.py:9", rank: 0}
jax-memory.worker-0: {class: OutOfMemory, says: Out of memory allocating, at: "train.py:10"}
memory-limit.master-0: {class: Killed, says: signal 9, rank: 0, code: 137}
mpi-bad-rank.launcher: {class: Exception, says: invalid rank, at: "train.py:7", rank: 1, code: 1, host: mpi-bad-rank-worker-1}
mpi-segfault.launcher: {class: Crash, says: Segmentation fault, rank: 1, code: 139, host: mpi-segfault-worker-0}
no-command.master-0: {class: FileNotFound, says: "deepspeed: command not found"}
other-shapes.master-0: {class: CollectiveMismatch, says: 4000 vs 4, rank: 0, code: 134}
pool-worker.master-0: {class: Exception, says: UnicodeDecodeError, at: "train.py:3"}
# The number in "process 1" counts within the pod, so it is not taken for a rank.
spawn-killed.master-0: {class: Killed, says: SIGKILL, code: 137}
tf-check-numerics.worker-0: {class: NotFinite, says: Tensor had NaN values, at: "train.py:7"}
tf-keras-shapes.worker-0: {class: Exception, says: Received a label value of 7, at: "train.py:4"}
thread-dies.master-0: {class: Exception, says: JSONDecodeError, at: "train.py:4"}
torchrun-record.master-0: {class: Exception, says: shapes cannot be multiplied, at: "train.py:6", rank: 1, code: 1}
torchrun-redirected.master-0: {class: AccessDenied, says: Read-only file system, at: "train.py:4", rank: 0, code: 1}
