# Recorded from hack/log_corpus/first.yaml, and model-labelled. test_corpus.py describes the fields.
allocator.master-0: {class: OutOfMemory, says: "can't allocate memory", at: "train.py:8", rank: 0}
chained.master-0: {class: FileNotFound, says: /data/shard-3.bin, at: "train.py:9", rank: 0}
cut-checkpoint.master-0: {class: BadCheckpoint, says: PytorchStreamReader, at: "train.py:10", rank: 0}
dataset-error.master-0: {class: Exception, says: list index out of range, at: "train.py:4"}
fallback-fails.master-0: {class: Exception, says: ZeroDivisionError, at: "train.py:4"}
full-shm.master-0: {class: SharedMemoryFull, says: unable to allocate shared memory, at: "train.py:3"}
jax-killed.worker-0: {class: PeerLost, says: Gloo all-reduce failed, at: "train.py:14"}
jax-killed.worker-1: {class: Killed, says: Killed}
jax-shapes.worker-0: {class: PeerLost, says: another task died}
jax-shapes.worker-1: {class: Exception, says: "TypeError: dot_general", at: "train.py:10"}
key-error.master-0: {class: PeerLost, says: Connection closed by peer, at: "train.py:12", rank: 0}
key-error.worker-0: {class: Exception, says: "KeyError: 'label_ids'", at: "train.py:8", rank: 1}
loader-killed.master-0: {class: DataLoaderDied, says: killed by signal, at: "train.py:5"}
logged-then-exit.master-0: {class: DiskFull, says: No space left, at: "train.py:9", rank: 1, code: 2}
mpi-abort.launcher: {class: Exit, says: code 5, rank: 1, code: 5, host: mpi-abort-worker-1}
# In these three, mpirun names rank 0, which only lost its peer. In two, rank 1 left no trace.
mpi-c-abort.launcher: {class: Crash, says: Aborted, host: mpi-c-abort-worker-1}
mpi-exit.launcher: {class: PeerLost, says: Socket closed, rank: 0, host: mpi-exit-worker-0}
mpi-killed.launcher: {class: PeerLost, says: Socket closed, rank: 0, host: mpi-killed-worker-0}
mpi-key-error.launcher: {class: Exception, says: KeyError, at: "train.py:7", rank: 1, code: 1, host: mpi-key-error-worker-1}
mpi-no-program.launcher: {class: FileNotFound, says: /scripts/solver}
mpi-still-running.launcher: {class: Exception, says: KeyError, at: "train.py:7", rank: 1}
nan-loss.master-0: {class: NotFinite, says: Loss is nan}
never-joins.master-0: {class: RendezvousFailed, says: 1/2 clients joined, at: "train.py:3"}
no-script.master-0: {class: FileNotFound, says: /scripts/trian.py}
other-checkpoint.master-0: {class: BadCheckpoint, says: size mismatch, at: "train.py:8", rank: 0}
progress-bar.master-0: {class: Exception, says: too few steps, at: "train.py:5"}
segfault-with-handler.master-0: {class: Crash, says: Segmentation fault, at: "train.py:8"}
spawn.master-0: {class: Exception, says: no data for this rank, at: "train.py:4"}
survived-running.master-0: null
survived-then-exit.master-0: null
survived-then-peer-lost.master-0: {class: PeerLost, says: by peer, at: "train.py:8", rank: 0}
survived-then-peer-lost.worker-0: {class: Killed, says: Killed}
syntax.master-0: {class: SyntaxError, says: "expected ':'", at: "train.py:1"}
tf-graph-error.worker-0: {class: PeerLost, says: Collective ops is aborted, at: "train.py:11"}
tf-graph-error.worker-1: {class: Exception, says: "7 is not in [0, 3)", at: "train.py:7"}
tf-no-file.worker-0: {class: FileNotFound, says: /data/train.tfrecord, at: "train.py:7"}
timeout.master-0: {class: CollectiveTimeout, says: Timed out waiting, at: "train.py:12", rank: 0}
timeout.worker-0: null
torchrun-arguments.master-0: {class: BadArguments, says: --learning-rate, rank: 0, code: 2}
torchrun-exit-42.master-0: {class: Exit, says: code 42, rank: 1, code: 42}
torchrun-import.master-0: {class: ImportError, says: transformers, at: "train.py:1", rank: 0, code: 1}
torchrun-key-error.master-0: {class: PeerLost, says: Connection closed by peer, at: "train.py:12", rank: 0, code: 1}
torchrun-key-error.worker-0: {class: Exception, says: "KeyError: 'label_ids'", at: "train.py:8", rank: 1, code: 1}
torchrun-killed.master-0: {class: Killed, says: signal 9, rank: 1, code: 137}
torchrun-restarts.master-0: {class: Exit, says: code 7, rank: 0, code: 7}
torchrun-segfault.master-0: {class: Exit, says: SIGSEGV, rank: 1, code: 139}
# torchrun stopped rank 2 while it was cleaning up, so it has no code of its own.
torchrun-slow-culprit.master-0: {class: Exception, says: a batch has no labels, at: "train.py:10", rank: 2}
mpi-killed-alone.launcher: {class: Killed, says: signal 9, rank: 0, code: 137, host: mpi-killed-alone-worker-0}
mpi-too-many-ranks.launcher: {class: BadArguments, says: not enough slots}
mpi-without-mpi.launcher: {class: Exception, says: KeyError, at: "train.py:1"}
mpich-key-error.launcher: {class: Exception, says: KeyError, at: "train.py:7", rank: 1, code: 1}
mpich-killed.launcher: {class: Killed, says: signal 9, code: 137, host: mpich-killed-worker-1}
unused-parameter.master-0: {class: CollectiveMismatch, says: Expected to have finished reduction, at: "train.py:11", rank: 0}
