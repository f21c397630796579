"""Failures as launchers, loggers and libraries print them. Each is read with and without times."""

import pytest

from controller.api.error_classes import ERROR_CLASSES, advice_for
from controller.logs.errors.report import read_log
from tests.support.failures import (
    CAUSED,
    DURING,
    ECHO,
    STEPS,
    log,
    notice,
    plain,
    prefixed,
    torchrun_report,
    traceback,
)

SITE = "/usr/lib/python3.12/site-packages"
NCCL = (
    "torch.distributed.DistBackendError: NCCL error in: /pytorch/c10d/NCCLUtils.cpp:94, unhandled "
    "system error (run with NCCL_DEBUG=INFO for details), NCCL version 2.27.3\n"
    "ncclSystemError: System call (e.g. socket, malloc) or external library call failed."
)
WARN = "gpu-4:71:140 [1] transport/net_ib.cc:253 NCCL WARN "
TIMEOUT = (
    "[rank2]:[E105 10:10:02.0 ProcessGroupNCCL.cpp:684] [Rank 2] Watchdog caught collective "
    "operation timeout: WorkNCCL(SeqNum=812)"
)
ABORT = "terminate called after throwing an instance of 'c10::Error'\n  what():  "
ASSERTION = (
    "/pytorch/aten/src/ATen/native/cuda/Indexing.cu:1500: indexSelect: block: [4,0,0], "
    "thread: [7,0,0] Assertion `srcIndex < srcSelectDimSize` failed."
)
RULE = "-" * 74


@pytest.fixture(params=[log, plain], ids=["dated", "undated"])
def error_in(request):
    return lambda *parts, exit_code=1: read_log(request.param(*parts), exit_code=exit_code).error


def test_a_kernels_assertion_outranks_the_allocation_that_fails_after_it(error_in):
    status = inside(
        "torch/nn/functional.py", "RuntimeError: CUDA error: CUBLAS_STATUS_ALLOC_FAILED"
    )
    assert error_in(ASSERTION, status).error_class == "GpuAssertion"


def inside(path, error, function="call"):
    """A traceback that a library caught, and so has only that library's frames."""
    frame = f'  File "{SITE}/{path}", line 5, in {function}'
    return f"Traceback (most recent call last):\n{frame}\n{error}"


def through(path, error, function="call"):
    frame = f'  File "{SITE}/{path}", line 5, in {function}\n    run()'
    return traceback(f"{frame}\n{error}")


PREFIXES = [
    "3: ",
    " 3: ",
    "atoll-worker-2: ",
    "atoll: ",
    "10.1.2.3: ",
    "[actor7]:",
    "[7] ",
    "[1,3]<stderr>:",
    "[Worker:3] ",
    "(Learner pid=412, ip=10.1.2.3) ",
    "\x1b[36m(raylet)\x1b[0m ",
    "[36m(Learner pid=412)[0m ",
    "trainer-1   | ",
    "[pod/llm-worker-0/pytorch] ",
    "llm-worker-kqzvx pytorch ",
    "stderr F ",
    "    ",
    "2026-01-05 10:00:{n},120 ",
    "[2026/01/05 10:00:{n}] ",
    "Jan  5 10:00:{n} gpu-4 train[881]: ",
    "2026-01-05 10:00:00.1{n} | ERROR    | __main__:write:31 - ",
    "2026-01-05 10:00:{n},120 - runner - INFO - ",
    "2026-01-05T10:00:00,1{n} [WARN ] W-9000-stderr LOG - ",
    "(Engine_0 pid=9) ERROR 01-05 10:00:{n} [core.py:708] ",
    "1{n}.5s {n} ",
    "{n} ",
    "1767607200{n}\t",
    "2026-01-05 10:00:{n} atoll-worker-2: [default0]:",
]


@pytest.mark.parametrize("prefix", PREFIXES)
@pytest.mark.parametrize("rank", [None, 5])
def test_any_prefix_is_learned(error_in, prefix, rank):
    failure = traceback("KeyError: 'mask'", rank=rank), torchrun_report(1, rank=5)

    error = error_in(prefixed(prefix, "step 1", *failure))

    assert (error.line, error.location) == ("KeyError: 'mask'", "train.py:8")
    assert error.rank == (3 if prefix.startswith("[1,3]") and rank is None else 5)


@pytest.mark.parametrize("prefix", ["3: ", "gpu-4: ", "[pod/a/b] ", "web | ", "10:00:{n} "])
def test_a_prefix_is_learned_without_a_traceback(error_in, prefix):
    error = error_in(prefixed(prefix, "loading", "F mesh.cc:9] Check failed: ok()"), exit_code=134)

    assert (error.error_class, error.line) == ("Crash", "Check failed: ok()")


@pytest.mark.parametrize(
    ("prefix", "rank"), [("a1 [rank=6] || ", 6), ("[RANK 6] ", 6), ("[local_rank=6] ", None)]
)
def test_a_prefix_may_name_the_rank(error_in, prefix, rank):
    assert error_in(prefixed(prefix, traceback("KeyError: 1"))).rank == rank


@pytest.mark.parametrize("prefixes", [("0: ", "1: "), ("a-qzv main ", "a-wxk main ")])
def test_prefixes_tell_interleaved_tracebacks_apart(error_in, prefixes):
    echo = prefixed(prefixes[0], traceback(ECHO, path="/app/sync.py")).split("\n")
    cause = prefixed(prefixes[1], traceback("ValueError: 1", path="/app/data.py")).split("\n")

    error = error_in(*(row for pair in zip(cause, echo, strict=True) for row in pair))

    assert (error.line, error.location) == ("ValueError: 1", "data.py:8")


@pytest.mark.parametrize(
    "heading",
    ["2026-01-05 10:00:00 ERROR ", " 45%|####  | 9/20 [00:09<00:11,  1.0it/s]", "Loading..."],
)
def test_what_stands_before_only_the_header_is_no_prefix(error_in, heading):
    error = error_in(*[heading + traceback("urllib3.exceptions.Odd3Error: 1")] * 2)

    assert (error.line, error.location) == ("urllib3.exceptions.Odd3Error: 1", "train.py:8")


@pytest.mark.parametrize(
    ("text", "name"),
    [
        ("RuntimeError: HIP error: invalid device function", "GpuIncompatible"),
        (
            "RuntimeError: Error 803: unsupported display driver / cuda driver combination",
            "GpuIncompatible",
        ),
        ("RuntimeError: No HIP GPUs are available", "GpuUnavailable"),
        ("RuntimeError: CUDA unknown error - this may be due to the environment", "GpuUnavailable"),
        (
            "RuntimeError: ABORTED: The TPU is already in use by process with pid 7",
            "GpuUnavailable",
        ),
        (
            "jax.errors.JaxRuntimeError: RESOURCE_EXHAUSTED: Ran out of memory in memory space "
            "vmem",
            "GpuOutOfMemory",
        ),
        ("RuntimeError: Resource exhausted: Attempting to allocate 2G", "GpuOutOfMemory"),
        ("jax.errors.JaxRuntimeError: INTERNAL: Core halted unexpectedly", "GpuKernelError"),
        (
            "RuntimeError: CUDA error: CUBLAS_STATUS_EXECUTION_FAILED when calling `cublasGemmEx`",
            "GpuKernelError",
        ),
        ("RuntimeError: cuDNN error: CUDNN_STATUS_ALLOC_FAILED", "GpuOutOfMemory"),
        ("RuntimeError: miopenStatusUnknownError", "GpuKernelError"),
        ("OSError: CUDA_HOME environment variable is not set.", "CudaSetup"),
        (
            "OSError: libfabric.so.1: cannot open shared object file: No such file or directory",
            "ImportError",
        ),
        (
            "huggingface_hub.errors.HfHubHTTPError: 502 Server Error: Bad Gateway for url: a",
            "ServiceError",
        ),
        ("httpx.ReadTimeout: The read operation timed out", "ServiceError"),
        ("fsspec.exceptions.FSTimeoutError", "ServiceError"),
        ("socket.timeout: timed out", "ServiceError"),
        ("aiohttp.client_exceptions.ServerDisconnectedError: Server disconnected", "ServiceError"),
        ("google.api_core.exceptions.InternalServerError: 500 GET a: try again", "ServiceError"),
        ("wandb.errors.CommError: Run initialization has timed out", "ServiceError"),
        ("ConnectionResetError: [Errno 104] Connection reset by peer", "ServiceError"),
        (
            "botocore.exceptions.ClientError: An error occurred (NoSuchKey) when calling Get",
            "FileNotFound",
        ),
        (
            "safetensors_rust.SafetensorError: Error while serializing: IoError(Os { code: 5 })",
            "StorageError",
        ),
        (
            "RuntimeError: PytorchStreamWriter failed writing file data/7: file write failed",
            "StorageError",
        ),
        ("RuntimeError: File /out/epoch-2.pt cannot be opened.", "CheckpointWriteFailed"),
        ("OSError: [Errno 98] Address already in use", "PortInUse"),
        ("ray.exceptions.OwnerDiedError: Failed to retrieve object 00ff.", "ActorLost"),
        ("RuntimeError: Socket Timeout", "RendezvousFailed"),
    ],
)
def test_the_class_of_an_exception(error_in, text, name):
    error = error_in(traceback(text))

    assert error.error_class == name
    assert "Fix the code" not in advice_for(error, is_in_pod=True)


@pytest.mark.parametrize(
    ("text", "code", "name"),
    [
        ("run.sh: line 3:    87 Killed                  python train.py", 137, "Killed"),
        ("Killed", 137, "Killed"),
        (" 45%|####  | 9/20 [00:09<00:11,  1.0it/s]Killed", 137, "Killed"),
        ("run.sh: line 3:    87 Segmentation fault      (core dumped) python a.py", 139, "Crash"),
        ("free(): invalid pointer\nAborted (core dumped)", 134, "Crash"),
        ("run.sh: line 2: MASTER_ADDR: unbound variable", 1, "BadArguments"),
        ("run.sh: line 9: syntax error near unexpected token `fi'", 2, "SyntaxError"),
        ("HW Exception by GPU node-2 (Agent handle: 0x1) reason :GPU Hang", 134, "GpuFault"),
        (
            ":0:rocdevice.cpp :30: Queue 0x1 aborting with error : HSA_STATUS_ERROR_EXCEPTION",
            134,
            "GpuKernelError",
        ),
        ("srun: error: gpu-4: task 3: Killed\nsrun: Terminating StepId=7.0", 137, "Killed"),
        ("srun: error: gpu-4: tasks 0-3: Exited with exit code 7", 7, "Exit"),
        (
            "Killed\nslurmstepd: error: Detected 1 oom_kill event in StepId=7.batch.",
            137,
            "OutOfMemory",
        ),
        (
            "slurmstepd: error: *** JOB 7 ON gpu-4 CANCELLED AT 10:00 DUE TO NODE FAILURE ***",
            1,
            "Terminated",
        ),
        (
            "gpu-4: Permission denied (publickey).\npdsh@gpu-1: gpu-4: ssh exited with exit code "
            "255",
            255,
            "WorkersUnreachable",
        ),
        ("curl: (56) Recv failure: Connection reset by peer", 56, "ServiceError"),
        (f"{WARN}NET/IB : mlx5_0:1 Got async event : port error", 1, "FabricFault"),
    ],
)
def test_the_class_of_an_end_without_a_traceback(error_in, text, code, name):
    assert error_in("step 8", 1, text, exit_code=code).error_class == name


@pytest.mark.parametrize(
    ("text", "is_evidence"),
    [
        ("KeyError: 'mask'", True),
        ("RuntimeError: mat1 and mat2 shapes cannot be multiplied (2x3 and 4x5)", True),
        ("RuntimeError: status 7 from the scheduler", False),
        ("OSError: [Errno 22] Invalid argument", False),
        ("subprocess.CalledProcessError: Command 'a' returned non-zero exit status 4.", False),
    ],
)
def test_fix_the_code_needs_evidence(error_in, text, is_evidence):
    error = error_in(traceback(text))

    assert error.error_class == "Exception"
    assert ("Fix the code" in advice_for(error, is_in_pod=False)) == is_evidence


# By name: the log's parts, the class, and words that the error has.
FAILURES = {
    "nccls-last-error": (
        [
            prefixed(
                "[rank1]: ",
                traceback(
                    f"{NCCL}\nLast error:\nCall to ibv_reg_mr failed with error Cannot allocate "
                    "memory"
                ),
            )
        ],
        "NcclSetup",
        ["NCCL error", "ibv_reg_mr"],
    ),
    "nccls-last-error-of-no-class": (
        [traceback(f"{NCCL}\nLast error:\nProxy call to rank 3 failed (Connect)")],
        "NetworkError",
        ["Proxy call to rank 3"],
    ),
    "nccls-last-error-in-an-abort": (
        [f"{ABORT}{NCCL.partition(': ')[2]}\nLast error:\nCuda failure 2 'out of memory'"],
        "GpuOutOfMemory",
        ["out of memory"],
    ),
    "nccls-warning-above": (
        [f"{WARN}Error while creating shared memory segment /dev/shm/nccl-a", traceback(NCCL)],
        "SharedMemoryFull",
        ["/dev/shm", "NCCL error"],
    ),
    "a-port-error-long-before-the-timeout": (
        [f"{WARN}NET/IB : Got async event : port error", 600, TIMEOUT, f"{ABORT}{TIMEOUT[52:]}"],
        "FabricFault",
        ["port error", "timeout"],
    ),
    "a-port-error-that-was-survived": (
        [f"{WARN}NET/IB : Got async event : port error", *STEPS, 600, TIMEOUT],
        "CollectiveTimeout",
        ["Watchdog"],
    ),
    "an-abort-of-another-rank-by-the-watchdog": (
        [TIMEOUT, f"{ABORT}{TIMEOUT[52:]}", torchrun_report(-6, rank=3)],
        "CollectiveTimeout",
        ["Watchdog"],
    ),
    "an-error-at-the-end-of-cudas-advice": (
        [
            traceback(
                "RuntimeError: Unexpected error from cudaGetDeviceCount(). Did you run some cuda "
                "functions before calling NumCudaDevices() that might have already set an error? "
                "Error 804: forward compatibility was attempted on non supported HW"
            )
        ],
        "GpuIncompatible",
        ["Error 804: forward compatibility was attempted on non supported HW"],
    ),
    "a-kernels-assertion-above-a-status": (
        [*[ASSERTION] * 200, traceback("RuntimeError: CUDA error: CUBLAS_STATUS_NOT_INITIALIZED")],
        "GpuAssertion",
        ["srcIndex < srcSelectDimSize", "CUBLAS_STATUS_NOT_INITIALIZED"],
    ),
    "a-root-error-after-a-cancelled-one": (
        [
            traceback(
                "tf.errors.UnknownError: 2 root error(s) found.\n  (0) CANCELLED: gone\n  (1) "
                "RESOURCE_EXHAUSTED: OOM when allocating tensor on GPU:0"
            )
        ],
        "GpuOutOfMemory",
        ["OOM when allocating"],
    ),
    "a-cause-under-a-long-quoted-stack": (
        [
            traceback("tf.errors.UnimplementedError: Graph execution error:\n"),
            "Detected at node 'conv' defined at (most recent call last):",
            *[f'    File "{SITE}/keras/layer.py", line 9, in call\n      return fn(batch[0])'] * 50,
            "Node: 'conv'\nDNN library is not found.\n\t [[{{node conv}}]]",
        ],
        "CudaSetup",
        ["DNN library is not found"],
    ),
    "keras-in-user-code": (
        [
            traceback("ValueError: in user code:\n"),
            '    File "/app/model.py", line 4, in call  *\n        return a + b\n',
            "    ValueError: Shapes (8, 1) and (8, 3) are incompatible",
        ],
        "Exception",
        ["Shapes (8, 1) and (8, 3)"],
    ),
    "a-checkpoint-with-several-ranks-errors": (
        [
            traceback("torch.distributed.checkpoint.api.CheckpointException: ranks:[0, 1, 2]"),
            *(
                inside("torch/distributed/checkpoint/utils.py", error).replace(
                    ":", f": (RANK {n})", 1
                )
                for n, error in enumerate([ECHO, "OSError: [Errno 122] Disk quota exceeded", ECHO])
            ),
        ],
        "DiskFull",
        ["Disk quota exceeded"],
    ),
    "a-checkpoint-that-fails-in-other-words": (
        [through("orbax/checkpoint/manager.py", "FileExistsError: /out/90.tmp", "save")],
        "CheckpointWriteFailed",
        ["FileExistsError"],
    ),
    "a-hub-that-cannot-be-reached": (
        [
            inside(
                "urllib3/connection.py",
                "socket.gaierror: [Errno -3] Temporary failure in name resolution",
            ),
            CAUSED,
            inside("hub/download.py", "hub.errors.LocalEntryNotFoundError: not in the cache"),
            CAUSED,
            through("transformers/hub.py", "OSError: We couldn't connect to 'https://hub.test'"),
        ],
        "ServiceError",
        ["couldn't connect", "name resolution"],
    ),
    "the-programs-own-words": (
        [
            traceback("KeyError: 'index'", caught=True, rank=1),
            prefixed("[rank1]: ", CAUSED),
            traceback("ShardError: shard 17 has no index", rank=1),
            *(part for n in range(80) for part in (0.1, f"uploading artifact {n}")),
        ],
        "Exception",
        ["KeyError: 'index'", "ShardError: shard 17 has no index"],
    ),
    "the-programs-own-words-without-from": (
        [
            traceback("OSError: [Errno 5] Input/output error", caught=True),
            DURING,
            traceback("RuntimeError: no shard 17").replace("work()", "raise RuntimeError(why)"),
        ],
        "StorageError",
        ["Input/output error", "no shard 17"],
    ),
    "two-long-messages": (
        [
            traceback("ValueError: " + "a " * 200, caught=True),
            CAUSED,
            traceback("ShardError: " + "b " * 200),
        ],
        "Exception",
        ["ValueError: a", "ShardError: b"],
    ),
    "a-ray-tasks-own-error": (
        [
            traceback("ray.exceptions.RayTaskError(OutOfMemoryError): ray::Learner.step() (pid=4)"),
            '  File "/app/learn.py", line 7, in step\n    loss.backward()',
            "torch.OutOfMemoryError: CUDA out of memory.",
        ],
        "GpuOutOfMemory",
        ["torch.OutOfMemoryError: CUDA out of memory."],
    ),
    "an-actor-that-could-not-be-created": (
        [
            traceback(
                "ray.exceptions.ActorDiedError: The actor died because of an error raised in its "
                "creation task, ray::Learner.__init__() (pid=4)"
            ),
            '  File "/app/learn.py", line 3, in __init__\n    import kelp',
            "ModuleNotFoundError: No module named 'kelp'",
        ],
        "ImportError",
        ["kelp"],
    ),
    "an-actors-error-after-the-drivers": (
        [
            traceback("ray.exceptions.ActorDiedError: The actor died unexpectedly."),
            prefixed("(Learner pid=4) ", traceback("OSError: Stale file handle", caught=True)),
        ],
        "StorageError",
        ["Stale file handle"],
    ),
    "an-actor-that-rays-monitor-killed": (
        [
            traceback("ray.exceptions.ActorDiedError: The actor died unexpectedly.\n\tpid: 4"),
            "The actor is dead because it was killed due to the node running low on memory.",
        ],
        "OutOfMemory",
        ["low on memory"],
    ),
    "an-abort-after-a-handlers-traceback": (
        [traceback("ValueError: 1", caught=True), f"{ABORT}CUDA error: driver shutting down"],
        "Exception",
        ["ValueError: 1"],
    ),
    "an-abort-that-is-not-part-of-the-message": (
        [traceback("RuntimeError: bad luck"), f"{ABORT}open(/tmp/a): No such file or directory"],
        "Exception",
        ["bad luck"],
    ),
    "a-wrapper-around-torchrun": (
        [
            torchrun_report(-9),
            traceback(
                "subprocess.CalledProcessError: Command 'torchrun' returned non-zero exit status 1."
            ),
        ],
        "Killed",
        ["signal 9"],
    ),
    "a-launchers-kill-after-the-traceback": (
        [
            traceback("KeyError: 1"),
            traceback("subprocess.CalledProcessError: Command 'a' died with <Signals.SIGKILL: 9>."),
        ],
        "Exception",
        ["KeyError: 1"],
    ),
    "a-launchers-own-exception": (
        [
            prefixed("[1]<stderr>:", traceback("KeyError: 1", caught=True)),
            traceback("RuntimeError: one or more processes exited with non-zero status"),
        ],
        "Exception",
        ["KeyError: 1"],
    ),
    "an-old-spawns-report-of-a-kill": (
        [traceback("Exception: process 1 terminated with signal SIGKILL")],
        "Killed",
        ["SIGKILL"],
    ),
    "a-librarys-headline-over-its-own-cause": (
        [
            inside("rows/writer.py", "rows.SchemaError: no column is given"),
            CAUSED,
            through("rows/builder.py", "rows.BuildError: cannot build the table"),
        ],
        "Exception",
        ["cannot build the table", "no column is given"],
    ),
    "two-nodes-whose-reports-are-mixed": (
        [
            traceback("KeyError: 1"),
            traceback(ECHO),
            torchrun_report(1).partition("\n")[0],
            torchrun_report(1, rank=1, pid=12),
            torchrun_report(1).partition("\n")[2],
        ],
        "Exception",
        ["KeyError: 1"],
    ),
    "two-nodes-logs-one-after-the-other": (
        [
            *("step 7", traceback("KeyError: 1"), torchrun_report(1)),
            *("step 5", "step 6", "step 7", traceback(ECHO), torchrun_report(1, rank=1)),
        ],
        "Exception",
        ["KeyError: 1"],
    ),
    "a-silent-rank-on-the-second-node": (
        [traceback(ECHO, rank=0), torchrun_report(1), torchrun_report(-9, rank=8, pid=12)],
        "Killed",
        ["signal 9"],
    ),
    "a-second-run-of-torchrun": (
        [
            traceback("KeyError: 1", rank=0),
            notice(1),
            9,
            traceback(ECHO, rank=0),
            torchrun_report(1),
        ],
        "PeerLost",
        ["closed by peer"],
    ),
    "a-handlers-traceback-on-another-node": (
        [prefixed("1: ", traceback("KeyError: 1", caught=True)), prefixed("0: ", traceback(ECHO))],
        "Exception",
        ["KeyError: 1"],
    ),
    "names-that-ranks-wrote-at-once": (
        [traceback("ValueErrorValueError: : widths differ")],
        "Exception",
        ["ValueError: widths differ"],
    ),
    "frames-without-indentation": (
        ["\n".join(row.lstrip() for row in traceback("ShardLost: 17").split("\n"))],
        "Exception",
        ["ShardLost: 17"],
    ),
    "a-pipe-to-a-data-loaders-worker": (
        [
            through(
                "torch/utils/data/dataloader.py",
                '  File "/usr/lib/python3.12/multiprocessing/connection.py", line 3, in '
                "_recv\nEOFError",
            )
        ],
        "DataLoaderDied",
        ["EOFError"],
    ),
    "a-socket-of-the-rendezvous": (
        [through("torch/distributed/rendezvous.py", "TimeoutError: timed out")],
        "RendezvousFailed",
        ["timed out"],
    ),
    "a-worker-without-mpi": (
        [
            "bash: orted: command not found",
            RULE,
            "ORTE was unable to reliably start one or more daemons.",
            RULE,
        ],
        "FileNotFound",
        ["orted: command not found", "unable to reliably start"],
    ),
    "slurms-kill-of-a-data-loaders-worker": (
        [
            traceback("RuntimeError: DataLoader worker (pid 7) is killed by signal: Killed."),
            "slurmstepd: error: Detected 1 oom-kill event(s) in step 7.0 cgroup.",
        ],
        "OutOfMemory",
        ["oom-kill"],
    ),
    "a-failure-that-hung-until-the-time-limit": (
        [
            traceback("KeyError: 1"),
            9000,
            "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 12:30 DUE TO TIME LIMIT ***",
        ],
        "Exception",
        ["KeyError: 1"],
    ),
    "errors-after-the-time-limit": (
        [
            "slurmstepd: error: *** JOB 7 ON a CANCELLED AT 12:30 DUE TO TIME LIMIT ***",
            traceback("RuntimeError: told to stop", rank=0),
        ],
        "TimeLimit",
        ["TIME LIMIT"],
    ),
}


@pytest.mark.parametrize(("parts", "name", "words"), FAILURES.values(), ids=FAILURES)
def test_the_true_cause_is_found(error_in, parts, name, words):
    error = error_in(*parts)

    assert error.error_class == name, error
    assert [each for each in words if each not in error.line] == [], error
    assert len(error.line) <= 200


def test_a_secret_in_either_message_of_a_chain_is_masked(error_in):
    first = traceback("ValueError: password=hunter2", caught=True)

    assert (
        "hunter" not in error_in(first, CAUSED, traceback("Refused.Login: token: hunter2abc")).line
    )


def test_steps_that_python_held_back_do_not_hide_the_traceback_of_an_exit_with_1():
    data = plain(traceback("KeyError: 1"), *STEPS)

    assert read_log(data, exit_code=1).error.line == "KeyError: 1"
    assert read_log(data, exit_code=137).error is None
    assert read_log(data + plain(*STEPS) * 500, exit_code=1).error is None


def test_a_shape_is_not_taken_for_the_end_of_a_bar(error_in):
    text = "ValueError: [1024, 768] is not [10:00, 2] here"

    assert error_in(traceback(text)).line == text


def test_a_bar_that_closes_is_not_going_on(error_in):
    bar = " 45%|####  | 9/20 [00:09<00:11,  1.0it/s]"

    assert error_in(bar, traceback("KeyError: 1", caught=True), 1, bar, bar).line == "KeyError: 1"


def test_a_download_that_a_library_translated_does_not_read_as_a_lost_peer(error_in):
    reset = inside("urllib3/response.py", "ConnectionResetError: [Errno 104] Connection reset")
    error = error_in(reset, DURING, through("requests/models.py", "requests.ConnectionError: 1"))

    assert error.line.startswith("requests.ConnectionError")
    assert not ERROR_CLASSES[error.error_class].is_secondary


def test_open_mpis_report_of_a_lost_daemon_is_quoted_from_its_start(error_in):
    report = (
        "A daemon failed to report back after being spawned.\n"
        "able to execute, but was unable to complete a TCP connection"
    )

    error = error_in("step 8", 1, report, exit_code=255)

    assert (error.error_class, error.line[:15]) == ("WorkersUnreachable", "A daemon failed")
