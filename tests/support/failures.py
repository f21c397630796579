"""Builds the logs of programs that fail."""

from datetime import UTC, datetime, timedelta

START = datetime(2026, 1, 5, 10, tzinfo=UTC)
ECHO = "RuntimeError: Connection closed by peer [10.0.0.1]:4000"
STEPS = (1, "step 7", 1, "step 8", 1, "step 9")
CAUSED = "\nThe above exception was the direct cause of the following exception:\n"
DURING = "\nDuring handling of the above exception, another exception occurred:\n"
LIBRARY = "/usr/lib/python3.12/site-packages/lib.py"


def log(*parts):
    """A log with timestamps. A number among the parts is a pause, in seconds."""
    now, rows = START, []
    for part in parts:
        if isinstance(part, str):
            rows += [f"{now:%Y-%m-%dT%H:%M:%S.%f}000Z {row}\n" for row in part.split("\n")]
        else:
            now += timedelta(seconds=part)
    return "".join(rows).encode()


def traceback(error, *, caught=False, rank=None, path="/app/train.py"):
    top = [] if caught else ['  File "/app/train.py", line 20, in <module>', "    main()"]
    rows = ["Traceback (most recent call last):", *top]
    rows += [f'  File "{path}", line 8, in main', "    work()", error]
    return "\n".join(row if rank is None else f"[rank{rank}]: {row}" for row in rows)


def notice(code):
    return (
        f"E0105 10:00:00.0 1 api.py:1] failed (exitcode: {code}) local_rank: 0 (pid: 9) of binary"
    )


def torchrun_report(code, *, rank=0, pid=9, agent=1):
    """What torchrun prints when it gives up."""
    return f"""\
E0105 10:00:00.0 {agent} api.py:1] failed (exitcode: {code}) local_rank: 0 (pid: {pid}) of binary
Traceback (most recent call last):
  File "/usr/bin/torchrun", line 8, in <module>
    sys.exit(main())
torch.distributed.elastic.multiprocessing.errors.ChildFailedError:
{"=" * 60}
train.py FAILED
Root Cause (first observed failure):
[0]:
  rank      : {rank} (local_rank: 0)
  exitcode  : {code} (pid: {pid})
{"=" * 60}"""


def prefixed(prefix, *parts):
    """`prefix` may have `{n}`, for a number that grows from line to line."""
    rows = "\n".join(parts).split("\n")
    return "\n".join(prefix.format(n=10 + n) + row for n, row in enumerate(rows))


def plain(*parts):
    """A log without timestamps."""
    return "".join(f"{part}\n" for part in parts if isinstance(part, str)).encode()
