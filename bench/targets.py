"""Which trials there are, and what their medians are held to."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from functools import partial
from statistics import median

from bench import agent, page, recovery, scenarios, steps, trainjob, transport
from bench.contenders import JobController, Trainwarden
from bench.scenarios import MANY_SMALL, ONE_MINIMAL, ONE_MPI, Figures

# By a name like "small.ours.rate", that figure of each trial.
Samples = Mapping[str, Sequence[float]]

# By scenario and then by who runs it.
TRIALS: Mapping[str, Mapping[str, Callable[[], Figures]]] = {
    **{
        name: {
            "ours": partial(scenarios.create, Trainwarden, jobs),
            "go": partial(scenarios.create, JobController, jobs),
            "bare": partial(scenarios.create_bare, jobs),
        }
        for name, jobs in (("small", MANY_SMALL), ("mpi", ONE_MPI), ("minimal", ONE_MINIMAL))
    },
    **{
        name: {"ours": partial(scenario, Trainwarden), "go": partial(scenario, JobController)}
        for name, scenario in (("hold", scenarios.hold_and_restart), ("respond", scenarios.respond))
    },
    "large": {"ours": partial(scenarios.start_with_large_jobs, Trainwarden)},
    "webhook": {"ours": partial(scenarios.wait_on_webhook, Trainwarden)},
    "overtake": {"ours": partial(scenarios.overtake, Trainwarden)},
    "finished": {"ours": partial(scenarios.keep_finished, Trainwarden)},
    "waiting": {"ours": partial(scenarios.wait_for_quota, Trainwarden)},
    "logs": {"ours": partial(scenarios.follow_logs, Trainwarden)},
    "trainjob": {
        "ours": partial(trainjob.create, as_trainjob=True),
        "pytorch": partial(trainjob.create, as_trainjob=False),
    },
    "page": {
        "minimal": partial(page.open_and_change, minimal=True),
        "large": partial(page.open_and_change, minimal=False),
    },
    "transport": {"both": transport.cpu_per_request},
    "agent": {"ours": agent.overhead},
    "restart": {
        "kept": partial(recovery.restart, recovery.EVERYTHING),
        "replaced": partial(recovery.restart, recovery.GANG),
    },
    "stops": {"ours": steps.steps_lost},
    "weights": {"ours": steps.same_weights},
    "useful": {"ours": steps.useful_share},
    "size": {str(n): partial(scenarios.start_all, Trainwarden, n) for n in (400, 4000)},
    "growth": {str(n): partial(scenarios.run_through, Trainwarden, n) for n in (500, 5000)},
}
# These run real training programs, and all but the first need root for their nodes.
RECOVERY = ("agent", "restart", "stops", "weights", "useful")
# These take many minutes each, so they run once unless --repeat is given.
ONE_TRIAL = ("logs", *RECOVERY)


@dataclass(frozen=True)
class Row:
    """`value` and `against` are like "small.ours.rate". Without the latter, no ratio is taken."""

    title: str
    unit: str
    value: str
    against: str | None = None
    most: float | None = None
    least: float | None = None

    def measures(self, samples: Samples) -> list[float]:
        """One for each trial. A ratio is between trials that ran one after the other."""
        values = samples[self.value]
        bases = samples[self.against] if self.against else [1] * len(values)
        return [value / base for value, base in zip(values, bases, strict=True)]

    def measure(self, samples: Samples) -> float:
        return median(self.measures(samples))

    def is_met(self, samples: Samples) -> bool | None:
        """None for a row that is only there to be read."""
        if self.least is not None:
            return self.measure(samples) >= self.least
        return None if self.most is None else self.measure(samples) <= self.most


def _versus(title: str, unit: str, figure: str, **bound: float) -> Row:
    scenario, name = figure.split(".")
    return Row(title, unit, f"{scenario}.ours.{name}", f"{scenario}.go.{name}", **bound)


def _beside(title: str, scenario: str, **bound: float) -> Row:
    return Row(
        f"{title}, against idle", " ms", f"{scenario}.ours.busy", f"{scenario}.ours.idle", **bound
    )


def _growth(title: str, unit: str, name: str, **bound: float) -> Row:
    return Row(title, unit, f"growth.5000.{name}", f"growth.500.{name}", **bound)


def _page(title: str, who: str) -> list[Row]:
    name = f"page.{who}"
    return [
        Row(f"{title}: from the command to the first jobs", " s", f"{name}.first", most=2),
        Row("The same: to all jobs, against `kubectl get`", " s", f"{name}.all", f"{name}.kubectl"),
        Row("The same: a view in a new tab", " s", f"{name}.view", most=2),
        Row("The same: a change, the slowest of 10", " s", f"{name}.change", most=2),
    ]


def _trainjob(title: str, unit: str, name: str, **bound: float) -> Row:
    return Row(title, unit, f"trainjob.ours.{name}", f"trainjob.pytorch.{name}", **bound)


def _restart(title: str, name: str, most: float = 0.33) -> Row:
    return Row(title, " s", f"restart.kept.{name}", f"restart.replaced.{name}", most=most)


ROWS = (
    _versus("100 jobs of 10: children created", "/s", "small.rate", least=0.9),
    Row("The same, against a bare client", "/s", "small.ours.rate", "small.bare.rate"),
    _versus("100 jobs of 10: CPU per child", " ms", "small.cpu", most=1.5),
    _versus("MPIJob of 1,000: pods created", "/s", "mpi.rate", least=0.9),
    Row("The same, against a bare client", "/s", "mpi.ours.rate", "mpi.bare.rate", least=0.9),
    _versus("MPIJob of 1,000: CPU per pod", " ms", "mpi.cpu", most=1),
    _versus("MPIJob of 1,000, minimal templates: pods created", "/s", "minimal.rate", least=1),
    Row("The same, against a bare client", "/s", "minimal.ours.rate", "minimal.bare.rate"),
    _versus("MPIJob of 1,000, minimal templates: CPU per pod", " ms", "minimal.cpu", most=0.8),
    _trainjob("100 TrainJobs of 10: pods created, against PyTorchJobs", "/s", "small", least=0.9),
    _trainjob("TrainJob of 1,000: pods created, against a PyTorchJob", "/s", "large", least=0.9),
    _trainjob("TrainJob of 3: submit to all pods, against a PyTorchJob", " ms", "start", most=1.1),
    _versus("One small job: peak memory", " MiB", "hold.empty"),
    _versus("1,000 jobs of 10: peak memory", " MiB", "hold.memory", most=0.6),
    _versus("1,000 jobs of 10: restart to a new job's pod", " s", "hold.restart", most=1.1),
    Row("1,000 jobs of 10: writes for them after a restart", "", "hold.ours.writes", most=0),
    Row("1,000 applied jobs of 2: peak memory at a start", " MiB", "large.ours.memory", most=128),
    Row("The same, against the formula", " MiB", "large.ours.memory", "large.ours.formula", most=1),
    _versus("Submit to first pod, p99", " ms", "respond.start", most=1.2),
    _versus("Last exit to Succeeded, p99", " ms", "respond.finish", most=1.5),
    _beside("A small job beside a 5,000-pod one", "overtake", most=3),
    _beside("A new job beside 12 that wait on a webhook", "webhook", most=2),
    _beside("A new job beside 10,000 finished", "finished", most=1.2),
    Row("10,000 finished: requests while idle", "", "finished.ours.requests", most=0),
    Row("10,000 finished: peak memory", " MiB", "finished.ours.memory", most=120),
    Row("10,000 finished: CPU while idle", "%", "finished.ours.cpu", most=1),
    _beside("A new job beside 500 that wait for a quota", "waiting", most=1.2),
    Row("500 waiting: all requests but watches", "/s", "waiting.ours.rate", most=2),
    Row("Following 1,000 running jobs of 10: log requests", "/s", "logs.ours.rate", most=20),
    Row("The same: CPU", "%", "logs.ours.cpu", most=5),
    Row("The same: added memory", " MiB", "logs.ours.memory", most=10),
    Row("The same: writes", "", "logs.ours.writes", most=0),
    *_page("The web page, 5,000 jobs of 30 KB", "large"),
    *_page("The same with minimal templates", "minimal"),
    Row(
        "CPU per request, against urllib3's public API",
        " ms",
        "transport.both.ours",
        "transport.both.public",
        most=0.8,
    ),
    Row("The agent: added to a start of Python", " ms", "agent.ours.start_added_ms", most=100),
    Row("The agent: its CPU during DDP steps", "%", "agent.ours.probe_cpu_percent", most=1),
    Row("The agent: added to a Trainer's step of 0.1 s", "%", "agent.ours.trainer_percent", most=1),
    _restart("Restart in place, against new pods: peers hang", "hang"),
    _restart("Restart in place, against new pods: peers exit", "exit"),
    _restart("The same: the second restart in a row", "second", most=1),
    _restart("The same: the third restart in a row", "third", most=1),
    Row("Suspensions that lose at most one step", " of 20", "stops.ours.suspend_good", least=20),
    Row("The most steps that one of them lost", "", "stops.ours.suspend_most", most=1),
    Row("Drains of a pod that lose at most one step", " of 20", "stops.ours.drain_good", least=20),
    Row("The most steps that one of them lost", "", "stops.ours.drain_most", most=1),
    Row("Equal weights after three stops: Trainer", " of 1", "weights.ours.trainer", least=1),
    Row("The same: as a TrainJob", " of 1", "weights.ours.trainjob", least=1),
    Row("The same: Lightning", " of 1", "weights.ours.lightning", least=1),
    Row("Useful time with a crash, a hang and a drain", "%", "useful.ours.auto", least=90),
    Row("The same: no annotation", "%", "useful.ours.none"),
    Row(
        "4,000 pods until all run, against 400: CPU per pod",
        " ms",
        "size.4000.cpu",
        "size.400.cpu",
        most=1.15,
    ),
    _growth("5,000 pods to Succeeded, against 500: CPU", " s", "cpu", most=10.5),
    _growth("5,000 pods, against 500: added memory", " MiB", "memory", most=12),
    _growth("5,000 pods, against 500: writes to the job", "", "writes"),
)
