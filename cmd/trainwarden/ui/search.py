"""Chooses and orders the jobs that an address asks for. No I/O."""

from collections import Counter
from collections.abc import Callable, Iterable, Mapping
from typing import Any, NamedTuple, Self

from controller.api.times import LONG_AGO
from controller.views.rows import Row
from trainwarden.terminal import natural

# Each puts first what a user most likely looks for.
ORDERS: Mapping[str, Callable[[Row], Any]] = {
    "age": lambda job: LONG_AGO - (job.created or LONG_AGO),
    "name": lambda job: (natural(job.name), job.namespace),
    "state": lambda job: (job.state, job.failure, job.reason),
    "loss": lambda job: job.loss_order,
    "restarts": lambda job: -job.restarts,
}


class Search(NamedTuple):
    # A job must have every word somewhere. One such as `team=vision` is a label.
    words: tuple[str, ...] = ()
    namespace: str = ""
    kind: str = ""
    state: str = ""
    hides_deleted: bool = False
    order: str = "age"

    @classmethod
    def of(cls, query: Mapping[str, str]) -> Self:
        namespace, kind, state = (query.get(name, "") for name in ("namespace", "kind", "state"))
        order = query["sort"] if query.get("sort") in ORDERS else "age"
        words = tuple(query.get("q", "").split())
        return cls(words, namespace, kind, state, query.get("deleted") == "hide", order)

    @property
    def query(self) -> dict[str, str]:
        """The parameters of an address that chooses the same jobs."""
        exact = {"namespace": self.namespace, "kind": self.kind, "state": self.state}
        return {"q": " ".join(self.words), **exact, "deleted": "hide" * self.hides_deleted}

    @property
    def is_narrowed(self) -> bool:
        return self._replace(order="age") != Search()

    @property
    def selector(self) -> str:
        """The label selector that its words amount to. Empty unless all of them are labels."""
        return ",".join(self.words) if all("=" in word for word in self.words) else ""

    def matches_but_for_state(self, job: Row) -> bool:
        return (
            self.namespace in ("", job.namespace)
            and self.kind in ("", job.kind)
            and not (self.hides_deleted and job.deleted)
            and all(_has(job, word) for word in self.words)
        )

    def among(self, jobs: Iterable[Row]) -> tuple[list[Row], Counter[str]]:
        """The jobs that match, and how many would for each state."""
        found = [job for job in jobs if self.matches_but_for_state(job)]
        states = Counter(job.state for job in found)
        return [job for job in found if self.state in ("", job.state)], states

    def ordered(self, jobs: Iterable[Row]) -> list[Row]:
        key = ORDERS[self.order]
        # Of the names in a sweep, a shorter one has the smaller number.
        return sorted(jobs, key=lambda job: (key(job), job.namespace, len(job.name), job.name))


def _has(job: Row, word: str) -> bool:
    key, is_label, value = word.partition("=")
    if is_label and key in job.labels:
        return job.labels[key] == value
    cause = job.root_cause
    texts = (job.namespace, job.name, job.kind, job.state, job.failure, job.headline, job.cause)
    return word.lower() in " ".join((*texts, cause.node if cause else "")).lower()
