# Written from the libraries' message formats, and not recorded: they need a GPU, NFS, Slurm or the like.
# Model-labelled. test_corpus.py describes the fields.
cuda-out-of-memory.worker-0: {class: GpuOutOfMemory, says: CUDA out of memory, at: 'train.py:44', rank: 9, code: 1}
ecc.worker-0: {class: GpuFault, says: uncorrectable ECC error encountered, at: 'train.py:44', rank: 9}
nvlink.worker-0: {class: GpuFault, says: uncorrectable NVLink error detected duri, at: 'train.py:44', rank: 9}
illegal-access.worker-0: {class: GpuKernelError, says: an illegal memory access was encountered, at: 'train.py:44', rank: 9}
no-kernel-image.worker-0: {class: GpuIncompatible, says: no kernel image is available for executi, at: 'train.py:44', rank: 9}
xid.worker-0: {class: GpuFault, says: fallen off the bus}
no-gpu.worker-0: {class: GpuUnavailable, says: No CUDA GPUs, at: 'train.py:44'}
device-assert.worker-0: {class: GpuAssertion, says: device-side assert, at: 'train.py:44', rank: 9}
nccl-timeout.worker-0: {class: CollectiveTimeout, says: Watchdog caught collective operation timeout, rank: 9, code: 134}
ecc-in-watchdog.worker-0: {class: GpuFault, says: uncorrectable ECC, rank: 9, code: 134}
nccl-peer-lost.worker-0: {class: PeerLost, says: remote process exited, at: 'train.py:44', rank: 9}
infiniband.worker-0: {class: NetworkError, says: NCCL error, at: 'train.py:44', rank: 9}
nccl-shm.worker-0: {class: SharedMemoryFull, says: NCCL error, at: 'train.py:44', rank: 9}
survived-out-of-memory.worker-0: null
stale-handle.worker-0: {class: StorageError, says: Stale file handle, at: 'train.py:44', rank: 9}
rate-limited.worker-0: {class: RateLimited, says: '429', at: 'train.py:44'}
gated.worker-0: {class: AccessDenied, says: '401', at: 'train.py:44'}
too-many-ranks.worker-0: {class: CudaSetup, says: invalid device ordinal, at: 'train.py:8', rank: 9}
link-down.worker-0: {class: FabricFault, says: port error}
one-gpu-twice.worker-0: {class: NcclSetup, says: Duplicate GPU detected, at: 'train.py:8', rank: 9}
port-in-use.master-0: {class: PortInUse, says: Address already in use, at: 'train.py:8'}
no-such-worker.launcher: {class: WorkersUnreachable, says: Could not resolve hostname}
open-files.worker-0: {class: LimitReached, says: Too many open files, at: 'train.py:8', rank: 9}
rename-race.worker-0: {class: CheckpointWriteFailed, says: Directory not empty, at: 'train.py:8', rank: 9}
ray-worker.master-0: {class: ActorLost, says: worker died, at: 'train.py:8'}
time-limit.worker-0: {class: TimeLimit, says: TIME LIMIT}
preempted.worker-0: {class: Terminated, says: PREEMPTION}
