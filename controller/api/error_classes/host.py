"""Errors of the host's memory and limits, of storage, and of checkpoints."""

from controller.api.error_classes.row import ErrorClass

CLASSES = (
    ErrorClass(
        name="SharedMemoryFull",
        advice="Enlarge /dev/shm, which holds only 64 MiB in a container by default, or use fewer "
        "data loader workers.",
        advice_for_pod="Mount an emptyDir with medium: Memory at /dev/shm, which otherwise holds "
        "only 64 MiB. What it holds counts towards the container's memory limit.",
        patterns=(
            "insufficient shared memory",
            "dataloader worker*killed by signal: bus error",
            "unable to allocate shared memory",
            "unable to write to file </torch_",
            "error while creating shared memory segment",
            "failed to extend /dev/shm",
            "/dev/shm*no space left on device",
            "no space left on device*/dev/shm",
        ),
    ),
    ErrorClass(
        name="OutOfMemory",
        builds_up=True,
        advice="Give the job more host memory (a container's memory limit, or Slurm's --mem), or "
        "use less: fewer data loader workers, or a smaller batch.",
        advice_for_pod="Raise the container's memory limit, or use less memory: fewer data loader "
        "workers, or a smaller batch.",
        patterns=(
            "^memoryerror",
            "_arraymemoryerror",
            "arrowmemoryerror",
            "defaultcpuallocator: can't allocate",
            "defaultcpuallocator: not enough memory",
            "cannot allocate memory",
            "std::bad_alloc",
            "memory allocation of*bytes failed",
            "oom when allocating",
            "resource_exhausted: out of memory",
            "running low on memory",
            "killed due to memory pressure",
            "ray.*outofmemoryerror",
            "objectstorefullerror",
            "java.lang.outofmemoryerror",
            "exceeded*memory budget",
            "detected*oom-kill event",
            "detected*oom_kill event",
            "srun: error*out of memory",
            "exceeded job memory limit",
            "exceeded*memory limit*being killed",
            "out of memory: kill",
            "cgroup out of memory",
            "job killed: *mem*exceeded limit",
            "term_memlimit",
        ),
        hints=("out of memory", "outofmemory", "oomkilled", "unable to allocate*for an array"),
    ),
    ErrorClass(
        name="LimitReached",
        builds_up=True,
        advice="Raise the limit on open files (ulimit -n) or on processes and threads, or use "
        "fewer: fewer data loader workers, and a lower OMP_NUM_THREADS.",
        patterns=(
            "too many open files",
            "received 0 items of ancdata",
            "can't start new thread",
            "pthread_create*failed",
            "thread creation failed",
            "fork*resource temporarily unavailable",
        ),
    ),
    ErrorClass(
        name="DiskFull",
        advice="Free space on the volume or enlarge it, and keep fewer checkpoints.",
        patterns=(
            "no space left on device",
            "disk quota exceeded",
            "not enough disk space",
            "database or disk is full",
            "outofdiskerror",
        ),
    ),
    ErrorClass(
        name="StorageError",
        retry_helps=True,
        advice="Run the job again. If this recurs, check the file system's server, its mount on "
        "this node, and its free space and quota.",
        advice_for_pod="Check the volume's server, its mount on this node, and its free space and "
        "quota. A new pod mounts it afresh.",
        patterns=(
            "stale file handle",
            "stale nfs file handle",
            "input/output error",
            "remote i/o error",
            "errno 107] transport endpoint is not connected",
            ": transport endpoint is not connected",
            "cannot send after transport endpoint shutdown",
            "structure needs cleaning",
            # PyTorch and safetensors report a failed write in these words, and may hide its errno.
            "pytorchstreamwriter failed",
            "iostream error",
            "unexpected pos * vs ",
            "error while serializing: i",
        ),
        hints=(
            "disk i/o error",
            "errno 16] device or resource busy",
            "errno 37] no locks available",
            "errno 70] communication error",
            "unable to lock file",
            "file write failed",
            "the file lock*could not be acquired",
            "oserror: *requested and*written",
        ),
    ),
    ErrorClass(
        name="CheckpointWriteFailed",
        retry_helps=True,
        advice="Resume from the last whole checkpoint. If this recurs, check the storage, that "
        "every rank sees the same directory, and that no two ranks write the same file.",
        hints=(
            "runtimeerror: file*cannot be opened",
            "directory not empty*checkpoint",
            "failed to save*checkpoint",
            "failed to write*checkpoint",
            "checkpoint sav*failed",
            "error*saving*checkpoint",
        ),
    ),
    ErrorClass(
        name="BadCheckpoint",
        advice="Resume from an earlier checkpoint, or from one that fits this model. To avoid "
        "cut-off files, save under a temporary name and then rename.",
        patterns=(
            "pytorchstreamreader failed",
            "error(s) in loading state_dict",
            "size mismatch for*copying a param",
            "size mismatch between saved",
            "missing key in checkpoint state_dict",
            "loaded state dict*parameter group",
            "unpicklingerror",
            "error while deserializing header",
            "unable to open table file",
            "truncated file: eof",
            "unable to load weights from pytorch checkpoint",
            "can't find a valid checkpoint",
            "not found in checkpoint",
            "restoring from checkpoint failed",
            "checkpoint being loaded used a dp world size",
        ),
    ),
)
