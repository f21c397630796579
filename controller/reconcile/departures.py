"""Keeps the last version of a job's deleted pods until a pass has stored what they mean."""

from collections.abc import Callable, Collection, Sequence

from controller.api.pod import Pod


class Departures:
    """One worker uses it, and the pod informer calls `add`.

    It needs no lock, because each access that they share is a single dict operation.
    """

    def __init__(self) -> None:
        # By UID: the pods of the last pass, and the last versions that the informer handed over.
        self._known: dict[str, Pod] = {}
        self._final: dict[str, Pod] = {}
        # Pods that a pass has dealt with before the informer handed them over.
        self._handled: set[str] = set()
        self._has_waited = False

    def add(self, pod: Pod) -> None:
        self._final[pod.uid] = pod

    def since_last_pass(
        self, present: Sequence[Pod], owners: Collection[str], is_cached: Callable[[Pod], bool]
    ) -> list[Pod] | None:
        """The pods that have been deleted since the last pass, each in its last known version.

        None means to ask again shortly, because the cache drops a pod just before `add` is called.
        """
        uids = {pod.uid for pod in present}
        departed = {}
        for uid, pod in self._final.copy().items():
            if uid in self._handled or not (uid in self._known or pod.owner.uid in owners):
                self._handled.discard(uid)
                del self._final[uid]
            elif uid not in uids:
                departed[uid] = pod
        untold = [
            pod for uid, pod in self._known.items() if uid not in uids and uid not in departed
        ]
        self._has_waited = not self._has_waited and not all(map(is_cached, untold))
        return None if self._has_waited else [*departed.values(), *untold]

    def settle(self, present: Sequence[Pod], departed: Sequence[Pod]) -> None:
        """Call once the job's state accounts for the departed pods."""
        self._known = {pod.uid: pod for pod in present}
        self._handled -= self._known.keys()
        self._handled.update(pod.uid for pod in departed if not self._final.pop(pod.uid, None))
