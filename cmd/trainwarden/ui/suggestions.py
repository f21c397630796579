"""The commands that a view offers to copy. Every word is quoted for a shell."""

import shlex
from collections.abc import Iterator
from typing import NamedTuple

from controller.api.status import Phase
from controller.views.scope import Scope
from controller.views.usage import Idle
from trainwarden.ui.catalog import Entry
from trainwarden.ui.search import Search


class Suggestion(NamedTuple):
    purpose: str
    command: str


class Suggestions(NamedTuple):
    # That of the page, so that a command reaches the same cluster.
    scope: Scope

    def for_job(self, entry: Entry) -> Iterator[Suggestion]:
        job, row, words = entry.job, entry.row, _words_for(entry)
        yield self._one("Save its page as a file", "explain", *words, "--html")
        if job.deletion:
            yield self._one("Explain it", "explain", *words)
            return
        if job.status.finished:
            yield self._one("Read every replica's log", "logs", *words)
            yield self._one("Run it again", "resubmit", *words)
        elif row.state == Phase.SUSPENDED:
            # Kueue decides when a queued job runs.
            if not job.queue:
                yield self._one("Run it", "resume", *words)
        else:
            yield self._one("Follow every replica's log", "logs", *words, "-f")
            yield self._one("Open a shell in it", "exec", *words)
            if job.saves_before_stop:
                yield self._one("Save a checkpoint now", "checkpoint", *words)
            if not job.judged:
                yield self._one("Replace all its pods", "restart", *words)
            yield self._one("Delete its pods until it is resumed", "suspend", *words)
        if not job.judged and (not job.status.finished or row.nodes):
            yield self._one("Stop its pods, and keep their logs", "cancel", *words)

    def for_ranks(self, entry: Entry, replica: str, *, has_agent: bool) -> Iterator[Suggestion]:
        words, chosen = _words_for(entry), ("--replica", replica) if replica else ()
        if entry.job.deletion:
            yield self._one("Explain it", "explain", *words)
            return
        if has_agent:
            yield self._one("Ask every rank for its stack now", "stacks", *words)
        yield self._one(f"Read the log of {replica or 'every replica'}", "logs", *words, *chosen)
        if entry.row.ready:
            yield self._one(f"Open a shell in {replica or 'it'}", "exec", *words, *chosen)

    def for_list(self, search: Search, watched: str | None, *, by_cause: bool) -> list[Suggestion]:
        words = [*_within(search.namespace or watched), *_selector(search)]
        history = [] if search.hides_deleted else ["--history"]
        if by_cause:
            return [self._one("Group the failures", "jobs", *words, *history, "--by-cause")]
        words += ["--state", search.state] * bool(search.state)
        return [
            self._one("List jobs", "jobs", *words, *history),
            self._one("Print each change", "jobs", *words, "--watch"),
        ]

    def for_sweep(self, search: Search) -> Iterator[Suggestion]:
        words = *_within(search.namespace), *_selector(search)
        yield self._one("Rank jobs by their loss", "jobs", *words, "--history", "--sort-by", "loss")
        # These take the jobs of a selector, so they must be just the ones that are shown.
        if search.selector and search.namespace and not (search.kind or search.state):
            yield self._one("Follow their logs", "logs", *words, "-f")
            yield self._one("Wait for them all", "wait", *words)
            yield self._one("End them all", "cancel", *words)

    def for_new_sweep(self) -> list[Suggestion]:
        return [self._one("Start a sweep", "submit", "job.yaml", "--set", "LR=0.1,0.01,0.001")]

    def for_usage(self, namespace: str | None, days: int) -> list[Suggestion]:
        words = *_within(namespace), "--since", f"{days}d", "-o", "wide"
        return [self._one("The same, with every job and node", "usage", *words)]

    def to_free(self, idle: Idle, entry: Entry) -> str:
        """Another operator ignores `cancel`, and does not suspend a job that has ended."""
        if not entry.job.judged:
            return self._one("", "cancel", *_words_for(entry)).command
        if not entry.job.status.finished:
            return self._one("", "suspend", *_words_for(entry)).command
        target = f"{idle.kind.lower()}/{idle.name}"
        return shlex.join(("kubectl", "delete", target)) + self.scope.flags(idle.namespace)

    def for_no_jobs(self, namespace: str | None) -> list[Suggestion]:
        scope = ("-n", namespace) if namespace else ()
        return [self._one("Submit a job", "submit", "job.yaml", *scope)]

    def for_trouble(self) -> list[Suggestion]:
        return [self._one("Check the cluster", "doctor")]

    def for_refusal(self, namespace: str | None) -> list[Suggestion]:
        return [
            self._one("See what you may do", "doctor", *_within(namespace)),
            self._one("Try another namespace", "ui", "-n", "NAMESPACE"),
        ]

    def _one(self, purpose: str, *words: str) -> Suggestion:
        return Suggestion(purpose, shlex.join(("trainwarden", *words)) + self.scope.flags())


def _words_for(entry: Entry) -> tuple[str, ...]:
    job = entry.job
    name = f"{job.kind.name.lower()}/{job.name}" if entry.has_twin else entry.path[-1]
    return name, "-n", job.namespace


def _within(namespace: str | None) -> tuple[str, ...]:
    return ("-n", namespace) if namespace else ("-A",)


def _selector(search: Search) -> tuple[str, ...]:
    return ("-l", search.selector) if search.selector else ()
