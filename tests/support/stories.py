"""Plays one job's passes on virtual time, with kubelets that answer and logs that can be read."""

from msgspec import convert, json
from msgspec.structs import replace

from controller.api import labels
from controller.api.objects import Annotations
from controller.api.pod import Pod
from controller.lifecycle.plan import JsonPatch, Patch
from controller.logs.errors.report import read_log
from tests.support.observations import NOW, actions, at, parsed, plan_for, shown, stored

ECHO = "RuntimeError: Connection closed by peer [10.0.0.1]:4000"


def crash(error):
    frames = ['  File "/app/train.py", line 20, in <module>', "    main()"]
    return "\n".join(["Traceback (most recent call last):", *frames, error])


class Story:
    """The test says what the pods do. Of a plan's requests, only the questions are carried out."""

    def __init__(self, document, *pods, reads_logs=True, reports_generation=True, **more):
        self.job, self.more = parsed(document), more
        self.reads_logs, self.reports_generation = reads_logs, reports_generation
        self.pods, self.departed, self.dead_nodes = {}, [], set()
        self.now, self.plans = -1, []
        self._lines, self._reports, self._waits_since = {}, {}, None
        self.see(*pods)

    @property
    def plan(self):
        return self.plans[-1]

    @property
    def state(self):
        return self.job.state

    @property
    def shown(self):
        return shown(self.plan)

    def see(self, *pods, departed=()):
        for pod in departed:
            del self.pods[pod.name]
        self.departed += departed
        for each in pods:
            name = f'"{self.job.kind.main_container or "main"}"'.encode()
            pod = json.decode(json.encode(each).replace(b'"pytorch"', name), type=Pod)
            status = replace(pod.status, observed_generation=int(self.reports_generation))
            metadata = replace(pod.metadata, generation=1)
            self.pods[pod.name] = replace(pod, status=status, metadata=metadata)
        self._settle()
        return self

    def prints(self, name, when, text):
        self._lines.setdefault(name, []).extend((at(when), line) for line in text.split("\n"))
        return self

    def trains(self, name, start, stop):
        for second in range(start, stop):
            self.prints(name, second, f"step {second + 1000} loss 0.5")
        return self

    def until(self, seconds):
        """Stops early at an ending, or once the whole job restarts."""
        while not (self.job.status.finished or self.state.restarting):
            wake_at = self.plan.wake_at
            if wake_at is None or wake_at > at(seconds):
                self.now = seconds
                break
            self.now = (wake_at - NOW).total_seconds()
            self._settle()
        return self

    def _settle(self):
        for _ in range(20):
            before = (self.job, dict(self.pods), dict(self._reports))
            self._pass()
            if self.job.status.finished or before == (self.job, self.pods, self._reports):
                return
        raise AssertionError("the passes never settle")

    def _pass(self):
        plan = plan_for(
            self.job,
            *self.pods.values(),
            now=self.now,
            departed=self.departed,
            logs=dict(self._reports) if self.reads_logs else None,
            waiting_for_logs_since=self._waits_since,
            **self.more,
        )
        self.plans.append(plan)
        self.job = stored(self.job, plan)
        self._waits_since = (self._waits_since or at(self.now)) if plan.waits_for_logs else None
        self.departed = self.departed if plan.waits_for_logs else []
        for request in plan.log_requests:
            self._reports.setdefault(request, self._read(request))
        for action in actions(plan):
            if isinstance(action, JsonPatch):
                self._ask(self.pods[action.name], action.body()["operations"][-1])
            elif isinstance(action, Patch) and action.optional:
                marks = convert(action.body()["metadata"]["annotations"], Annotations)
                metadata = replace(action.child.metadata, annotations=marks)
                self.pods[action.name] = replace(action.child, metadata=metadata)

    def _read(self, request):
        if request.node in self.dead_nodes:
            return None
        start, end = request.started_at, request.finished_at or at(self.now)
        lines = sorted(self._lines.get(request.pod, ()), key=lambda line: line[0])
        rows = (f"{t:%Y-%m-%dT%H:%M:%S.%f}000Z {text}\n" for t, text in lines if start <= t <= end)
        return read_log("".join(rows).encode(), exit_code=request.exit_code)

    def _ask(self, pod, operation):
        if operation["path"] != labels.annotation_path(labels.ASKED_AT):
            return
        marks = replace(pod.metadata.annotations, asked_at=operation["value"])
        generation = pod.metadata.generation + 1
        pod = replace(pod, metadata=replace(pod.metadata, annotations=marks, generation=generation))
        if pod.spec.node_name not in self.dead_nodes:
            pod = replace(pod, status=replace(pod.status, observed_generation=generation))
        self.pods[pod.name] = pod
