"""When progress is read and stored. The logs are in memory, and time is virtual."""

from dataclasses import replace as evolve

import pytest
from msgspec.structs import replace

from controller.api.progress import Checkpoint, Progress, Stretch
from controller.api.saves import Save, SaveResult
from controller.api.times import Timer
from controller.lifecycle.decide import decide
from controller.lifecycle.logs.reporters import reads_after
from controller.logs.lines import RawLine
from controller.logs.progress.ends import HEAD
from controller.logs.progress.follower import ProgressFollower
from controller.logs.progress.merging import MAX_POINTS, MAX_STRETCHES, merged
from controller.logs.reader import Chunk, LogReader
from controller.logs.silence import SilenceDetector
from controller.reconcile.logs.tails import _TAIL, reading_of
from tests.support import observations as o
from tests.support.container_log import ContainerLog
from tests.support.jobs import pytorch, recovering, role
from tests.support.observations import at, container, exited, pod, running
from tests.support.progress import record

MASTER, WORKER = "j-master-0", "j-worker-1"


def log_of(lines, since=-60):
    log = ContainerLog()
    for number, line in enumerate(lines):
        log.write(at(since + 50 * number / len(lines)), line + "\n")
    return log


def steps(first, last, loss=0.5):
    return [f"step {step}/5000 loss {loss}" for step in range(first + 1, last + 1)]


def job_that_is(*states, document=None, **spec):
    roles = {"Master": role(1, "OnFailure"), "Worker": role(2, "OnFailure")}
    status = o.status_of(*states or ["Running"])
    return o.parsed(document or pytorch(roles=roles, **spec), status=status, ran=True)


def workers():
    return pod("j-worker-0"), pod(WORKER)


class Controller:
    """Takes passes until no log is outstanding, and keeps the steps that each would have taken."""

    def __init__(self, job, logs):
        self.job, self.logs, self.reads = job, logs, ()
        self.asked, self.events, self.deletions, self.writes = [], [], [], 0

    def run(self, *pods, **more):
        reports = {}
        for _ in range(6):
            facts = o.observe(self.job, *pods, logs=reports, progress_reads=self.reads, **more)
            plan = decide(facts)
            if not plan.waits_for_logs:
                reads, old = reads_after(facts, plan, Timer(facts.now)), self.progress
                self.job, self.reads = o.stored(self.job, plan), reads.all
                self.writes += self.progress != old
                self.events += [e.message for e in plan.events if e.type == "Warning"]
                if o.deleted(plan) and not reads.awaited_since:
                    self.deletions.append(self.progress.step)
            wanted = [*plan.log_requests, *(e.request for e in self.reads if not e.is_done)]
            reports = {
                each: reports.get(each) or self._read(each) for each in dict.fromkeys(wanted)
            }
        return self.progress

    @property
    def progress(self):
        return self.job.state.lifetime.progress

    def _read(self, request):
        self.asked.append((request.pod, "start" if request.from_start else "end"))
        query = {"tailLines": 10**6, **HEAD} if request.from_start else _TAIL.query
        log = self.logs.get(request.pod)
        return reading_of(log.read(query), request).report if log else None


def ranges(progress):
    return [(each.first_step, each.last_step) for each in progress.stretches]


def test_a_healthy_job_is_neither_read_nor_written():
    controller = Controller(job_that_is(), {MASTER: log_of(steps(0, 9))})
    assert controller.run(pod(MASTER), *workers()) == Progress()
    assert controller.asked == []


def test_a_success_stores_its_steps_from_the_read_that_it_makes_anyway():
    controller = Controller(job_that_is(), {MASTER: log_of(steps(0, 9))})
    pods = [o.ended(name, 0) for name in (MASTER, "j-worker-0", WORKER)]

    progress = controller.run(*pods)

    assert controller.job.status.finished
    assert (ranges(progress), progress.loss, controller.writes) == ([(0, 9)], "0.5", 1)
    assert controller.asked.count((MASTER, "end")) == 1


def test_a_log_that_was_read_whole_is_not_read_again_for_its_start():
    controller = Controller(job_that_is(), {MASTER: log_of(["step 100 loss 0.25"])})

    progress = controller.run(*(o.ended(n, 0) for n in (MASTER, "j-worker-0", WORKER)))

    assert progress.step == 100 and (MASTER, "start") not in controller.asked


def test_a_success_without_steps_stores_nothing():
    controller = Controller(job_that_is(), {MASTER: log_of(["hello"])})
    assert controller.run(*(o.ended(n, 0) for n in (MASTER, "j-worker-0", WORKER))) == Progress()


@pytest.mark.parametrize("speaker", [MASTER, WORKER])
def test_a_suspension_deletes_no_pod_until_the_step_and_the_start_are_stored(speaker):
    logs = {MASTER: log_of(["hello"]), speaker: log_of(steps(1000, 3000))}
    controller = Controller(job_that_is("Suspended", policy={"suspend": True}), logs)

    progress = controller.run(pod(MASTER), *workers())

    assert ranges(progress) == [(1000, 3000)] and progress.stretches[0].is_start_known
    assert set(controller.deletions) == {3000}
    expected = [(MASTER, "end"), (speaker, "end"), (speaker, "start")]
    assert controller.asked == list(dict.fromkeys(expected))


def test_nothing_is_stored_in_the_state_of_a_later_release():
    job = job_that_is("Failed")
    job = evolve(job, state=replace(job.state, version=job.state.version + 1))
    seen = followed(job_that_is(), record(40, first_step=10, trained=20))

    assert o.plan_for(job, logs={}, followed=seen).state == job.state


def restarted(name, restarts=1, since=-60, until=-10):
    status = container(running(until + 1), last=exited(1, until, since=since), restarts=restarts)
    return pod(name, "Running", status, spec={"restartPolicy": "OnFailure"})


def test_a_run_counts_once_whoever_reads_it_again():
    first = Controller(job_that_is(), {MASTER: log_of(steps(0, 90))})
    first.run(restarted(MASTER), *workers())
    successor = Controller(first.job, first.logs)

    assert ranges(successor.run(restarted(MASTER), *workers())) == [(0, 90)]
    assert successor.writes == 0

    successor.logs = {MASTER: log_of(steps(50, 70), since=0)}
    progress = successor.run(restarted(MASTER, 2, since=-9, until=55), *workers(), now=60)
    assert ranges(progress) == [(0, 90), (50, 70)]
    assert [step for step, _ in progress.losses][-1] == 70


def followed(job, *lines):
    pods = pod(MASTER), *workers()
    follower = ProgressFollower(o.plan_for(job, *pods, logs={}).step_watch)
    for number, line in enumerate(lines):
        follower.take("master-0", Chunk(None, [RawLine(at(number - 30), line)], False, True))
    return [follower.findings]


def test_a_running_job_is_written_only_for_its_first_nan_and_for_each_new_notice():
    controller, pods = Controller(job_that_is(), {}), (pod(MASTER), *workers())
    notice = '[trainwarden] {"event":"notice","reason":"FolderNotPersistent","detail":"/out"}'
    healthy, sick = steps(0, 5), steps(5, 7, "nan")

    def writes_after(*lines):
        controller.run(*pods, followed=followed(controller.job, *lines))
        return controller.writes

    assert writes_after(*healthy) == 0
    assert writes_after(*healthy, sick[0]) == writes_after(*healthy, *sick) == 1
    assert writes_after(*healthy, *sick, notice) == writes_after(notice, *sick, notice) == 2
    assert controller.events[0] == "The loss turned NaN by step 6"
    assert len(controller.events) == 2 and "/out" in controller.events[1]


def test_what_the_polls_showed_stands_in_for_a_log_that_is_lost():
    controller = Controller(job_that_is(), {})
    seen = followed(controller.job, record(40, first_step=10, trained=20))

    assert ranges(controller.run(*workers(), followed=seen)) == [(10, 40)]


def test_a_save_shows_the_last_step_without_a_log():
    document = recovering(pytorch(policy={"suspend": True}), restart_scope="job")
    save = Save(1, 1, at(-5), True, result=SaveResult.SAVED, ended_at=at(-2))
    job = o.parsed(
        document,
        status=o.status_of("Suspended"),
        handling=o.parsed(document).recovery.handling,
        progress=Progress((Stretch(1, 0, 40, at(-50), at(-10)),)),
        latest_save=replace(save, checkpoint=Checkpoint(47, "/c")),
    )

    progress = Controller(job, {}).run()

    assert (ranges(progress), progress.checkpoint) == ([(0, 47)], Checkpoint(47, "/c"))


def test_the_follower_shares_the_polls_for_silence():
    def requests(*, with_follower):
        plan = o.plan_for(job_that_is(), pod(MASTER), *workers(), logs={})
        log, asked, now = ContainerLog(), [], 0
        follower = ProgressFollower(plan.step_watch)
        detectors = [SilenceDetector(plan.progress_watch), *[follower] * with_follower]
        reader = LogReader(detectors, lambda _, q: asked.append(q) or log.read(q), lambda: now)
        while now < 3600:
            log.write(at(now), f"step {now:.0f} loss 1\nlr 0.1\n")
            now += reader.poll(at(now))
        return len(asked), follower.findings.seen.step

    assert requests(with_follower=True) == (requests(with_follower=False)[0], 3500)


def test_the_state_is_bounded_and_a_stretch_that_was_dropped_stays_out():
    progress, readings = Progress(), []
    for run in range(40):
        first, began = 80 * run, 200 * run
        stretch = Stretch(run, first, first + 100, at(began), at(began + 110), saving_seconds=10)
        losses = tuple((step, 1.0) for step in range(first, first + 100))
        readings.append(Progress((stretch,), losses=losses, as_of=stretch.last_step_at))
        progress = merged(progress, readings[-1])

    dropped = 40 - MAX_STRETCHES
    assert len(progress.stretches) == MAX_STRETCHES and len(progress.losses) <= MAX_POINTS + 2
    assert (progress.omitted.count, progress.omitted.until) == (dropped, at(200 * dropped - 90))
    assert all(merged(progress, each) == progress for each in readings)


@pytest.mark.parametrize(
    ("sampled_at", "wanted"), [(70, [(0, 400)]), (50, [(0, 100), (0, 400)])], ids=["in", "before"]
)
def test_an_early_sample_after_a_long_load_is_no_run_of_its_own(sampled_at, wanted):
    sample = Progress(stretches=(Stretch(1, 0, 100, at(0), at(sampled_at), is_start_known=False),))
    whole = Progress(stretches=(Stretch(1, 0, 400, at(60), at(100)),))

    assert ranges(merged(sample, whole)) == ranges(merged(whole, sample)) == wanted


def test_a_stretch_whose_start_is_lost_claims_no_repeated_step():
    earlier = Progress((Stretch(1, 0, 100, at(0), at(100)),))
    later = Progress((Stretch(2, 700, 900, at(150), at(1000), is_start_known=False),))
    assert ranges(merged(earlier, later)) == [(0, 100), (100, 900)]
