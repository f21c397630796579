"""What the driver does to a job. Each must end Succeeded, but not before its script allows it."""


def loses_a_peer(how, job):
    """The lead exits 0 because a peer has gone. That is no result, so every pod runs again."""
    first = yield from _started(job)
    how(job, job.peer(first))
    yield
    job.finish(job.leads(first)[:1])
    yield from _finish_another_run(job, first)


def loses_a_peer_and_is_trusted(how, job):
    """With `trust-exit-zero` the lead's exit 0 stands."""
    first = yield from _started(job)
    how(job, job.peer(first))
    yield
    job.finish(job.leads(first))


def loses_its_lead(how, job):
    """The lead saves a checkpoint on SIGTERM and exits 0. That is no result either."""
    first = yield from _started(job)
    lead = job.leads(first)[0]
    job.set_script(lead, "manual")
    how(job, lead)
    yield
    job.exit_0_on_sigterm(lead)
    second = yield from job.until("its lead ran again", lambda: job.whole(without=[lead]))
    job.finish(job.leads(second))
    # Peers that outlived the first lead may still have to run again.
    third = yield from job.until("its end", lambda: job.whole(without=second), may_end=True)
    job.finish(job.leads(third or ()))


def loses_a_finished_peer(job):
    """A pod that is deleted after its exit 0 keeps its result, and disrupts nothing."""
    first = yield from _started(job)
    peer = job.peer(first)
    job.finish([peer])
    yield from job.until("its peer's result was seen", lambda: job.counted("succeeded"))
    job.delete(peer)
    yield
    job.finish(job.leads(first))


def is_suspended(job):
    """The lead exits 0 on the SIGTERM of a suspension, and every pod runs again on resuming."""
    first = yield from _started(job)
    lead = job.leads(first)[0]
    job.set_script(lead, "manual")
    job.suspend(True)
    yield from job.until("its lead was deleted", lambda: not job.now(lead).runs)
    job.exit_0_on_sigterm(lead)
    yield
    job.suspend(False)
    yield from _finish_another_run(job, first)


def is_suspended_as_it_finishes(job):
    """The run was whole, but the controller may have seen the suspension first."""
    first = yield from _started(job)
    job.finish(job.leads(first))
    job.suspend(True)
    yield from job.until("it was suspended", lambda: job.holds("Suspended"), may_end=True)
    job.suspend(False)
    second = yield from job.until("its end", lambda: job.whole(without=first), may_end=True)
    job.finish(job.leads(second or ()))


def shrinks(job):
    """To a job that is not elastic, a replica that is scaled away is a lost peer."""
    first = yield from _scaled_down(job)
    job.finish(job.leads(first)[:1])
    yield from _finish_another_run(job, first)


def shrinks_and_grows(job):
    """That the replica comes back does not make the attempt whole."""
    first = yield from _scaled_down(job)
    job.scale_peers(+1)
    yield
    job.finish(job.leads(first)[:1])
    yield from _finish_another_run(job, first)


def restarts_in_place(how, job):
    """The lead is slow to stop, which gives the next attempt the chance to begin too soon."""
    first = yield from _started(job)
    lead, peer = job.leads(first)[0], job.peer(first)
    job.set_script(lead, "manual")
    how(job, peer)

    def is_told_to_stop():
        return (pod := job.now(lead)) is None or pod.is_told_to_stop

    yield from job.until("its lead was told to stop", is_told_to_stop)
    job.set_script(peer, "run")
    yield
    yield
    job.set_script(lead, "run")
    second = yield from job.until("its second attempt ran", lambda: job.in_attempt(2))
    job.finish(job.leads(second))


def _started(job):
    return (yield from job.until("it started", job.started))


def _scaled_down(job):
    first = yield from _started(job)
    job.scale_peers(-1)
    yield from job.until("it had shrunk", lambda: not job.now(job.peer(first)))
    yield
    return first


def _finish_another_run(job, first):
    second = yield from job.until("all its pods ran again", lambda: job.whole(without=first))
    job.finish(job.leads(second))
