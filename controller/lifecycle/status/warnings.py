"""Keeps the warnings that hold for a job that runs on. They are stored, because events expire."""

from controller.diagnosis.queues import why_outside_queue
from controller.lifecycle import node_health
from controller.lifecycle.plan import Plan
from controller.lifecycle.snapshot import Snapshot
from controller.lifecycle.status.events import of_remark


def follow(snapshot: Snapshot, plan: Plan) -> None:
    """Stores those that hold now, and records an event for each as it appears."""
    job, old = snapshot.job, plan.state.run.warnings
    of_queue = why_outside_queue(job, snapshot.facts.workloads, snapshot.timer)
    # A job that is restarting may be about to leave its nodes.
    stays = not (plan.state.restarting or plan.state.settling)
    of_nodes = node_health.warnings(snapshot) if stays else ()
    present = () if job.policy.suspend else (*of_nodes, *filter(None, [of_queue]))
    plan.state = plan.state.with_run(warnings=present)
    plan.events += (of_remark(each) for each in present if each not in old)
