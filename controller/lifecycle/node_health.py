"""What health checkers and kubelets say of the nodes under a job's pods."""

from collections.abc import Iterator, Mapping

from controller.api.cause import HOLDS_UP_REPAIR, ON_UNHEALTHY_NODE, Remark
from controller.api.text import count, name_some, shorten
from controller.lifecycle.snapshot import PodView, Snapshot

_MAX_DEVICES = 200


def unhealthy(snapshot: Snapshot) -> dict[str, str]:
    """By name, what is wrong with each node, as in "has the condition KernelDeadlock=True"."""
    of_devices = {
        pod.spec.node_name: f"has an unhealthy device ({shorten(name_some(found), _MAX_DEVICES)})"
        for pod in snapshot.known_pods
        if (found := pod.unhealthy_devices)
    }
    return {**of_devices, **snapshot.facts.unhealthy_nodes}


def quarantined(snapshot: Snapshot) -> dict[str, str]:
    """The same for the nodes whose repair waits until their pods have ended."""
    removals = snapshot.facts.node_removals or {}
    return {name: each.sign for name, each in removals.items() if each.is_quarantine}


def warnings(snapshot: Snapshot) -> Iterator[Remark]:
    """For a job that stays where it is."""
    awaited = quarantined(snapshot)
    if pods := _live_on(snapshot, awaited):
        yield Remark(HOLDS_UP_REPAIR, f"The job holds up a node's repair: {_where(pods, awaited)}")
    others = {name: why for name, why in unhealthy(snapshot).items() if name not in awaited}
    if pods := _live_on(snapshot, others):
        yield Remark(ON_UNHEALTHY_NODE, f"The job may fail or slow down: {_where(pods, others)}")


def _live_on(snapshot: Snapshot, nodes: Mapping[str, str]) -> list[PodView]:
    found = (pod for pod in (snapshot.all_pods if nodes else ()) if pod.spec.node_name in nodes)
    return sorted(
        (pod for pod in found if not (pod.ended or pod.terminating)), key=lambda p: p.name
    )


def _where(pods: list[PodView], troubles: Mapping[str, str]) -> str:
    node, others = pods[0].spec.node_name, len({pod.spec.node_name for pod in pods}) - 1
    more = f" (and {count(others, 'more such node')})" if others else ""
    return f"pod {pods[0].name} is on node {node}{more}, which {troubles[node]}"
