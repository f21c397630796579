"""A command under the agent's own wrapper, with its output kept as a container runtime keeps it."""

import os
import subprocess
import threading
from datetime import UTC, datetime

from controller.api.times import parse_time
from controller.logs.errors.report import read_log
from tests.support.jobs import ROOT
from tests.support.ranks import Processes

REPLICA = "master-0"
STALL_SECONDS = 2
# containerd holds a line back until it ends, or until it has this many bytes.
RECORD_BYTES = 16 * 1024
_ON_LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo", "NCCL_SOCKET_IFNAME": "lo"}


class Container(Processes):
    """One replica. When it is closed, the file `log` in its folder has its log, with timestamps."""

    def __init__(self, folder, python, **variables):
        super().__init__(folder, REPLICA)
        self.python, self._variables = python, variables
        # The time and bytes of each record. One that lacks a newline is partial.
        self._records = []
        self._copiers = []
        self._lock = threading.Lock()

    def __exit__(self, *failure):
        super().__exit__(*failure)
        (self.folder / "log").write_bytes(self.log())
        print(f"The log is in {self.folder / 'log'}")

    def run(self, *arguments, agent=True, **variables):
        """Starts Python with those arguments."""
        wrapper = ("sh", ROOT / "controller/agent/run.sh") if agent else ()
        # CUDA's libraries may need any of this process's variables.
        environment = {
            **os.environ,
            **_ON_LOOPBACK,
            "PYTHONUNBUFFERED": 1,
            "OMP_NUM_THREADS": 1,
            "TRAINWARDEN_STALL_SECONDS": STALL_SECONDS,
            "TRAINWARDEN_CONTROL": self.folder,
            **self._variables,
            **variables,
        }
        self.processes[REPLICA] = process = subprocess.Popen(
            [*wrapper, self.python, *arguments],
            env={name: str(value) for name, value in environment.items()},
            cwd=self.folder,
            stdout=subprocess.PIPE,
            stderr=subprocess.PIPE,
            start_new_session=True,
        )
        for stream in (process.stdout, process.stderr):
            self._copiers.append(threading.Thread(target=self._copy, args=(stream,), daemon=True))
            self._copiers[-1].start()

    def torchrun(self, script, *arguments, ranks=1, **options):
        flags = ("--standalone", "--local-addr=127.0.0.1", f"--nproc-per-node={ranks}")
        self.run("-m", "torch.distributed.run", *flags, script, *arguments, **options)

    def watch(self, hang_timeout=2 * STALL_SECONDS):
        """A new detector, for `follow`."""
        return self.tracker(STALL_SECONDS, report_after=STALL_SECONDS, hang_timeout=hang_timeout)

    @property
    def has_exited(self):
        return self.processes[REPLICA].poll() is not None

    def wait(self, timeout=120):
        """Returns the exit code, once all the output is in the log."""
        code = self.processes[REPLICA].wait(timeout)
        for copier in self._copiers:
            copier.join(timeout)
        return code

    def error(self, timeout=120):
        """Waits for the command to fail, and returns the error that its log shows."""
        code = self.wait(timeout)
        report = read_log(self.log(), exit_code=code)
        assert code != 0, self.output
        assert report.error, self.output
        return report.error

    @property
    def output(self):
        return self.text(REPLICA)

    def reports_of(self, rank):
        """From the time at which that rank joined its process group."""
        return [each for each in self.reports(REPLICA) if each.joined and each.rank == rank]

    def log(self, since=None, tail=0):
        """As a kubelet serves it: a record that continues a partial one gets no timestamp."""
        parts, begins_line = [], True
        for at, data in self._records[-tail:]:
            if since is None or at >= since:
                parts.append(f"{at.isoformat()} ".encode() * begins_line + data)
            begins_line = data.endswith(b"\n")
        return b"".join(parts)

    def read(self, pod, query):
        since = parse_time(query.get("sinceTime"))
        return self.log(since, query.get("tailLines", 0))[: query.get("limitBytes")]

    def _copy(self, stream):
        with stream:
            while data := stream.readline(RECORD_BYTES):
                with self._lock:
                    at = datetime.now(UTC)
                    self._records.append((at, data))
                    self.lines[REPLICA].append((at, data.decode(errors="replace").rstrip("\n")))
