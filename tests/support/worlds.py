"""Children in any state, and a world in which a plan's requests all succeed."""

from dataclasses import replace

import msgspec

from controller.kube.resources import BATCH_JOBS
from controller.lifecycle.plan import Create, Delete
from controller.reconcile.caches import _CACHED_AS
from tests.support.observations import (
    WAIT,
    actions,
    condition,
    container,
    exited,
    pod,
    running,
    waiting,
)

RANT = "a long\nand untidy message " * 200


def carried_out(plan, seen):
    children = {resource: dict(found) for resource, found in seen.children.items()}
    launcher_pods = {each.name: each for each in seen.launcher_pods}
    for action in actions(plan):
        own = children.setdefault(action.resource, {})
        found = launcher_pods if action.name in launcher_pods else own
        if isinstance(action, Delete):
            del found[action.name]
            continue
        assert (action.name in found) != isinstance(action, Create)
        body = merged(msgspec.to_builtins(found.get(action.name)), action.body())
        body["metadata"].setdefault("uid", f"new-{action.name}")
        child = msgspec.json.decode(msgspec.json.encode(body), type=_CACHED_AS[action.resource])
        found[action.name] = child.trimmed()
    kept = list(launcher_pods.values()) if children.get(BATCH_JOBS) else []
    return replace(seen, children=children, launcher_pods=kept)


def merged(base, patch):
    """A JSON merge patch."""
    if not isinstance(patch, dict):
        return patch
    base = base if isinstance(base, dict) else {}
    result = base | {key: merged(base.get(key), value) for key, value in patch.items()}
    return {key: value for key, value in result.items() if value is not None}


def random_pod(name, kind, rng):
    main = kind.main_container or "main"
    if rng.random() < 0.6:
        return pod(name, "Running", container(running(), main))

    def moment():
        return rng.choice([-1000, -31, -1, 0, 5])

    def state():
        reasons = ["", "CrashLoopBackOff", "InvalidImageName", "ErrImagePull", "PodInitializing"]
        return rng.choice(
            [
                {},
                {"terminated": {}},
                running(moment()),
                waiting(rng.choice(reasons), "in \x1b[1m bold"),
                exited(rng.choice([0, 1, 137]), moment(), since=moment(), message=RANT),
            ]
        )

    def some(*names):
        chosen = rng.sample(names, rng.randint(0, len(names)))
        return [container(state(), n, last=state(), restarts=rng.choice([0, 0, 1])) for n in chosen]

    types = ["PodScheduled", "Ready", "ContainersReady", "DisruptionTarget"]
    return pod(
        name,
        rng.choice(["Pending", "Running", "Succeeded", "Failed", "Unknown"]),
        *some(main, "sidecar"),
        init=some("download", WAIT),
        conditions=[
            condition(type_, rng.choice(["True", "False"]), moment(), message=RANT)
            for type_ in rng.sample(types, rng.randrange(3))
        ],
        created=moment(),
        deleted=rng.choice([None, None, None, moment()]),
        spec={"nodeName": rng.choice(["", "node-1"]), "containers": [{"name": main}, {}]},
        reason=rng.choice(["", "", "", "Evicted", "NodeAffinity"]),
    )
