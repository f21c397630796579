"""The classes of error that a log can show. Their names are public: policies match on them."""

from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, eq=False)
class ErrorClass:
    """One kind of failure, and what to do about it."""

    name: str
    # True if a rank reports it because another rank has failed or stalled.
    is_secondary: bool = False
    # True if the same job, unchanged, has a fair chance of getting past it.
    retry_helps: bool = False
    blames_node: bool = False
    advice: str
    # Lower-case phrases, each to be found in one line of the error. `*` stands for any text,
    # a leading `^` for the start of the line, and a trailing `$` for the end of a word.
    patterns: tuple[str, ...] = ()


RENDEZVOUS_FAILED = "RendezvousFailed"
# What Python raises where a script talks to its peers over plain sockets. A download can fail in
# these ways too, so they are taken as secondary only when a peer is known to have just gone.
PEER_IS_GONE = ("ConnectionRefusedError", "ConnectionResetError", "BrokenPipeError")

# The first class that matches wins, so the more specific come first, and secondary errors last.
_CLASSES = (
    ErrorClass(
        name="GpuFault",
        retry_helps=True,
        blames_node=True,
        advice="Run the job on another node, and have this node's GPUs checked with nvidia-smi -q. "
        "After an NVLink error, check the GPU at the other end too.",
        patterns=(
            "uncorrectable ecc error",
            "uncorrectable nvlink error",
            "invalid access of peer gpu memory",
            "fallen off the bus",
            "gpu is lost",
            *(f"xid (pci*): {number}," for number in (48, 64, 74, 79, 95)),
        ),
    ),
    ErrorClass(
        name="GpuIncompatible",
        advice="Use an image whose CUDA build supports this GPU and its driver, or select nodes "
        "that suit the image.",
        patterns=(
            "driver version is insufficient",
            "nvidia driver on your system is too old",
            "no kernel image is available",
            "ptx was compiled with an unsupported toolchain",
            "torch not compiled with cuda enabled",
        ),
    ),
    ErrorClass(
        name="GpuUnavailable",
        retry_helps=True,
        blames_node=True,
        advice="Check that the container has a limit for nvidia.com/gpu. If it has, and only this "
        "node fails, have the node's driver checked.",
        patterns=(
            "no cuda gpus are available",
            "no cuda-capable device is detected",
            "found no nvidia driver",
            "busy or unavailable",
            "system not yet initialized",
            "cuda driver initialization failed",
            "only supported with gpus, no gpus found",
        ),
    ),
    ErrorClass(
        name="GpuOutOfMemory",
        advice="Lower the batch size or the sequence length, or use activation checkpointing or "
        "more GPUs. The container's memory limit has no effect on GPU memory.",
        patterns=(
            "cuda out of memory",
            "hip out of memory",
            "cuda error: out of memory",
            "cuda failure*out of memory",
            "cuda_error_out_of_memory",
            "cublas_status_alloc_failed",
            "torch.*outofmemoryerror",
            "oom when allocating*gpu",
            "resource_exhausted: out of memory while trying to allocate",
            "resource_exhausted*hbm",
        ),
    ),
    ErrorClass(
        name="GpuAssertion",
        advice="Look for an index out of range, such as a label or token ID that the model has no "
        "row for. With CUDA_LAUNCH_BLOCKING=1 the traceback shows the line that caused it.",
        patterns=("device-side assert triggered",),
    ),
    ErrorClass(
        name="GpuKernelError",
        retry_helps=True,
        advice="Run again with CUDA_LAUNCH_BLOCKING=1 to see which call fails. If it fails only on "
        "this node, have the GPU checked.",
        patterns=(
            "illegal memory access",
            "unspecified launch failure",
            "cuda error: misaligned address",
            "cuda error: an illegal instruction",
            "cuda_error_illegal_address",
            "cuda_error_launch_failed",
        ),
    ),
    ErrorClass(
        name="SharedMemoryFull",
        advice="Mount an emptyDir with medium: Memory at /dev/shm, which otherwise holds only "
        "64 MiB. What it holds counts towards the container's memory limit.",
        patterns=(
            "insufficient shared memory",
            "dataloader worker*killed by signal: bus error",
            "unable to allocate shared memory",
            "unable to write to file </torch_",
            "error while creating shared memory segment",
            "/dev/shm*no space left on device",
            "no space left on device*/dev/shm",
        ),
    ),
    ErrorClass(
        name="OutOfMemory",
        advice="Raise the container's memory limit, or use less memory: fewer data loader workers, "
        "or a smaller batch.",
        patterns=(
            "^memoryerror",
            "_arraymemoryerror",
            "defaultcpuallocator: can't allocate",
            "defaultcpuallocator: not enough memory",
            "cannot allocate memory",
            "std::bad_alloc",
            "oom when allocating",
            "resource_exhausted: out of memory",
        ),
    ),
    ErrorClass(
        name="DiskFull",
        advice="Free space on the volume or enlarge it, and keep fewer checkpoints.",
        patterns=(
            "no space left on device",
            "disk quota exceeded",
            "pytorchstreamwriter failed writing",
        ),
    ),
    ErrorClass(
        name="StorageError",
        retry_helps=True,
        advice="Check the volume's server and its mount on this node. A new pod mounts it afresh.",
        patterns=(
            "stale file handle",
            "input/output error",
            "errno 107] transport endpoint is not connected",
            ": transport endpoint is not connected",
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
            "loaded state dict*parameter group",
            "unpicklingerror",
            "error while deserializing header",
            "unable to open table file",
            "truncated file: eof",
        ),
    ),
    ErrorClass(
        name="ImportError",
        advice="Install the module in the image, in a version that the code can use, or correct "
        "PYTHONPATH.",
        patterns=(
            "^modulenotfounderror",
            "^importerror",
            "python*: no module named",
            "error while finding module specification",
            "error while loading shared libraries",
        ),
    ),
    ErrorClass(
        name="SyntaxError",
        advice="Fix the code at that line, or use an image with the Python that it is written for.",
        patterns=("^syntaxerror", "^indentationerror", "^taberror"),
    ),
    ErrorClass(
        name="BadArguments",
        advice="Correct the container's command or args.",
        patterns=(
            "error: unrecognized arguments",
            "error: the following arguments are required",
            "error: argument ",
            "error: ambiguous option",
            "error: one of the arguments",
            "^error: no such option",
            "^error: missing option",
            "^error: invalid value for",
            "flags parsing error",
            "arguments are not used by the hfargumentparser",
            "not enough slots available",
        ),
    ),
    ErrorClass(
        name="RateLimited",
        retry_helps=True,
        advice="Wait before the next try. Download once to a shared volume, so that not every rank "
        "asks the server.",
        patterns=("429 client error", "too many requests", "hfhubhttperror: 429", "(slowdown)"),
    ),
    ErrorClass(
        name="AccessDenied",
        advice="Check the token or key that the pod is given. For a file, check that the pod's "
        "user may use it: see runAsUser, fsGroup and readOnly.",
        patterns=(
            "gatedrepoerror",
            "access a gated repo",
            *(f"{status} client error" for status in (401, 403)),
            *(f"http error {status}" for status in (401, 403)),
            "401 unauthorized",
            "403 forbidden",
            "(accessdenied)",
            "nocredentialserror",
            "^permissionerror",
            "permission denied",
            "read-only file system",
        ),
    ),
    ErrorClass(
        name="FileNotFound",
        advice="Check the path, and that the image has it or its volume is mounted in every role.",
        patterns=(
            "^filenotfounderror",
            "no such file or directory",
            "parent directory*does not exist",
            ": command not found",
            "sh: *: not found",
            "unable to find the specified executable",
            "could not access*executable",
        ),
    ),
    ErrorClass(
        name="NotFinite",
        retry_helps=True,
        advice="Resume from an earlier checkpoint with a lower learning rate or gradient clipping. "
        "If it fails at the same step again, check that batch's data.",
        patterns=(
            *(
                f"{subject}{verb}{value}$"
                for subject in ("loss", "gradient", "grad norm")
                for verb in (" is ", " became ")
                for value in ("nan", "inf", "infinite")
            ),
            # Healthy runs print "best loss: inf", and "grad norm: nan" when a scaler overflows.
            *(f"loss{sign}nan$" for sign in (" ", ": ", "': ", "=", " = ")),
            "nan loss",
            "nan in*loss",
            "nan in*grad",
            "nan or inf",
            "nan detected",
            "nan values",
            "invalid value (nan)",
            "invalid value (inf)",
            "non-finite",
            "is not finite",
            "loss scale already at minimum",
        ),
    ),
    ErrorClass(
        name="CollectiveMismatch",
        advice="Make every rank call the same collectives, in the same order and with the same "
        "shapes. If a step leaves parameters unused, give DDP find_unused_parameters=True.",
        patterns=(
            "detected mismatch between collectives",
            "expected to have finished reduction",
            "ddp expects same model across all ranks",
            "appears not to match sizes of the same param",
            "op.preamble.length <= op.nbytes",
            "mpi_err_truncate",
        ),
    ),
    ErrorClass(
        name="DataLoaderDied",
        retry_helps=True,
        advice="A worker process most often dies for lack of memory: lower num_workers or raise "
        "the memory limit. With num_workers=0, an error in the dataset shows itself.",
        patterns=("dataloader worker*exited unexpectedly", "dataloader worker*killed by signal"),
    ),
    ErrorClass(
        name=RENDEZVOUS_FAILED,
        is_secondary=True,
        retry_helps=True,
        advice="Look for a replica that started late, or failed before it joined. If all started, "
        "check that no NetworkPolicy blocks traffic between them.",
        patterns=(
            "client socket has timed out",
            "client socket has failed to connect",
            "clients joined",
            "rendezvoustimeouterror",
            "diststoreerror*timeout",
            "timed out initializing process group",
            "connectfullmesh failed",
            "deadline_exceeded*registertask",
            "barrier timed out*init",
        ),
    ),
    ErrorClass(
        name="CollectiveTimeout",
        is_secondary=True,
        retry_helps=True,
        advice="This rank waited for another one: look at the replica that reports no error. If "
        "that one was only slow, as when it saves or evaluates, raise the process group's timeout.",
        patterns=(
            "watchdog caught collective operation timeout",
            "watchdog got stuck",
            "timed out waiting*ms for",
            "failed to pass monitoredbarrier",
            "barrier timed out",
        ),
    ),
    ErrorClass(
        name="NetworkError",
        is_secondary=True,
        retry_helps=True,
        advice="Look for a replica that ended first. If there is none, run with NCCL_DEBUG=INFO "
        "and have the network between the two nodes checked.",
        patterns=("net/ib*got completion", "ncclsystemerror"),
    ),
    ErrorClass(
        name="PeerLost",
        is_secondary=True,
        retry_helps=True,
        advice="This rank lost its connection to another one. Look at the replica that ended "
        "first, and at its node.",
        # "Connection reset by peer" alone may as well come from a download.
        patterns=(
            "connection closed by peer",
            "gloo*connection reset by peer",
            "gloo*broken pipe",
            "gloo*socket closed",
            "^runtimeerror: connection reset by peer",
            "nccl*connection reset by peer",
            "distnetworkerror",
            "failed to recv, got 0 bytes",
            "rendezvousconnectionerror",
            "rendezvousclosederror",
            "ncclremoteerror",
            "remote process exited",
            "connection closed by remote peer",
            "nccl communicator was aborted",
            "horovod has been shut down",
            "distributed service detected fatal errors",
            "coordination service*unavailable",
            "unavailable*coordination service",
            "stopped sending heartbeats",
            "collective ops is aborted",
            "an error occurred in socket closed",
            "has lost communication with a remote daemon",
        ),
    ),
    # The rest are mostly told by the form of the error, and not by its words.
    ErrorClass(
        name="Crash",
        retry_helps=True,
        advice="Native code crashed. Check that the image's compiled packages are built for each "
        "other; PYTHONFAULTHANDLER=1 makes Python print the line that called it.",
    ),
    ErrorClass(name="Exception", advice="Fix the code at that line, or the input that it got."),
    ErrorClass(
        name="Killed",
        retry_helps=True,
        advice="Signal 9 most often means that memory ran out. Compare the pod's memory use with "
        "its limit, and raise the limit if they are close.",
        patterns=("died with <signals.sigkill",),
    ),
    ErrorClass(
        name="Exit",
        retry_helps=True,
        advice="The rank left no error, so read its last output. If a signal ended it, "
        "PYTHONFAULTHANDLER=1 makes Python print where it was.",
    ),
)

ERROR_CLASSES: Mapping[str, ErrorClass] = {each.name: each for each in _CLASSES}
