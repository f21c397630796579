"""Answers an address with a page: picks the view, and gathers what its template shows."""

import dataclasses
import math
from collections import Counter, defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import UTC, datetime
from http import HTTPStatus
from typing import NamedTuple

from msgspec.structs import asdict, replace

from controller.api import labels
from controller.api.status import Phase
from controller.api.times import LONG_AGO
from controller.views.progress import with_live
from controller.views.ranks import rank_map
from controller.views.rows import Row
from controller.views.scope import Scope
from controller.views.summary import by_cause, summarize
from trainwarden.jobs.progress import MAX_JOBS
from trainwarden.session import Session
from trainwarden.ui import job_page
from trainwarden.ui.catalog import Catalog, Entry, Snapshot
from trainwarden.ui.details import ALONE_SECONDS, AMONG_OTHERS_SECONDS, Details, with_agent
from trainwarden.ui.log_feed import ALL_REPLICAS, LogFeed
from trainwarden.ui.rendering import Request, render
from trainwarden.ui.search import Search
from trainwarden.ui.suggestions import Suggestions
from trainwarden.usage import summary_of

ROWS_PER_PAGE = 100
_MOST_GROUPS, _MOST_IN_GROUP, _MOST_RUNS, _MOST_IN_TABLE = 50, 24, 10, 15
# As many as one `submit --set` makes.
_MOST_CURVES, _MOST_VARIABLES = 256, 8
_PERIODS, _USUAL_PERIOD = (1, 7, 30), 7
_STATE_ORDER = (Phase.RUNNING, Phase.RESTARTING, Phase.BLOCKED, Phase.FAILED, Phase.SUCCEEDED)


class _Page(NamedTuple):
    template: str
    values: Mapping[str, object] = {}
    status: HTTPStatus = HTTPStatus.OK


class _Sweep(NamedTuple):
    namespace: str
    name: str
    created: datetime
    states: Counter[str]
    # Of the jobs that have succeeded, the one with the lowest loss.
    best: Row | None


class Pages:
    """Any thread may render. That never waits for the cluster."""

    def __init__(self, session: Session, on_change: Callable[[], None]) -> None:
        self._session = session
        self._catalog = Catalog(session, on_change)
        scope = Scope(context=session.context, kubeconfig=session.kubeconfig)
        self._details = Details(session, scope, self._catalog, on_change)
        self._suggestions = Suggestions(scope)

    def close(self) -> None:
        self._catalog.close()
        self._details.close()

    def render(self, request: Request) -> tuple[HTTPStatus, str]:
        snapshot, now = self._catalog.snapshot, datetime.now(UTC)
        is_list = request.parts in ((), ("jobs",)) and not request.query
        if snapshot.is_preview and not is_list:
            snapshot = dataclasses.replace(snapshot, entries={})
        page = self._page(request, snapshot, now) if snapshot.entries else _Page("no_jobs.html")
        common = {"snapshot": snapshot, "now": now, "suggestions": self._suggestions}
        name = self._session.context or self._session.client.credentials.server
        return page.status, render(
            page.template, request, cluster_name=name, **common, **page.values
        )

    def follow_logs(self, request: Request) -> LogFeed | None:
        """None if there is no such job."""
        _, namespace, name, _ = request.parts
        for entry in self._catalog.snapshot.called(namespace, name)[:1]:
            if not entry.job.deletion:
                _, replica = job_page.replicas_to_follow(entry, request.query.get("replica", ""))
                return LogFeed(self._session, entry.job, replica)
        return None

    def _page(self, request: Request, snapshot: Snapshot, now: datetime) -> _Page:
        match request.parts:
            case () | ("jobs",):
                return self._jobs(request, snapshot, now)
            case ("jobs", namespace, name) | ("jobs", namespace, name, "ranks"):
                return self._job(request, snapshot, namespace, name, now)
            case ("sweeps",):
                return _sweeps(snapshot)
            case ("sweeps", "compare"):
                return self._comparison(snapshot, Search.of(request.query), "", now)
            case ("sweeps", namespace, name):
                search = Search((f"{labels.SWEEP}={name}",), namespace)
                return self._comparison(snapshot, search, name, now)
            case ("gpu-time",):
                return self._gpu_time(request, snapshot)
        return _not_found(snapshot, "There is no such page", "The address may be mistyped.")

    def _jobs(self, request: Request, snapshot: Snapshot, now: datetime) -> _Page:
        search, entries = Search.of(request.query), snapshot.entries
        everything = [entry.row for entry in entries.values()]
        found, states = search.among(everything)
        values: dict[str, object] = {
            "search": search,
            "total": len(found),
            "states": states,
            "state_names": _in_order({*states, search.state} - {""}),
            "namespaces": _choices((row.namespace for row in everything), search.namespace),
            "kinds": _choices((row.kind for row in everything), search.kind),
            "groups": None,
        }
        if request.query.get("group") == "cause":
            return _Page("jobs.html", values | self._causes(snapshot, search.ordered(found)))
        if search.order == "loss":
            # A running job's loss is not stored, so it must be read before the jobs are ordered.
            running = [row.uid for row in found if row.nodes][:MAX_JOBS]
            read = {uid: self._row_now(entries[uid], now) for uid in running}
            found = [read.get(row.uid, row) for row in found]
        pages = max(math.ceil(len(found) / ROWS_PER_PAGE), 1)
        page = min(max(_number(request.query.get("page", "")), 1), pages)
        ordered = search.ordered(found)[(page - 1) * ROWS_PER_PAGE : page * ROWS_PER_PAGE]
        shown = [entries[row.uid] for row in ordered]
        self._details.judge([] if snapshot.is_preview else shown)
        rows = [(entry, self._row_now(entry, now)) for entry in shown]
        return _Page("jobs.html", values | {"rows": rows, "page": page, "pages": pages})

    def _row_now(self, entry: Entry, now: datetime, *, in_depth: bool = False) -> Row:
        live = self._details.live(entry, AMONG_OTHERS_SECONDS, in_depth=in_depth)
        return replace(entry.row, **asdict(summarize(entry.job, now, live))) if live else entry.row

    def _causes(self, snapshot: Snapshot, rows: Sequence[Row]) -> dict[str, object]:
        failed = [snapshot.entries[row.uid] for row in rows if row.failure]
        self._details.judge(failed)
        groups = by_cause((entry.row for entry in failed), qualified=True)
        shown = [
            (group, [snapshot.entries[uid] for uid in group.uids[:_MOST_IN_GROUP]])
            for group in groups[:_MOST_GROUPS]
        ]
        return {"groups": shown, "more_groups": len(groups) - len(shown)}

    def _job(
        self, request: Request, snapshot: Snapshot, namespace: str, name: str, now: datetime
    ) -> _Page:
        if not (found := snapshot.called(namespace, name)):
            why = "It may have been deleted without a record, or its record may have expired."
            if snapshot.namespace not in (None, namespace):
                why = f"This page watches only the namespace {snapshot.namespace}."
            return _not_found(snapshot, f"There is no job {namespace}/{name}", why)
        entry, is_ranks = found[0], len(request.parts) > 3
        view = self._details.view(entry, now, anew=not request.is_refresh)
        values = job_page.values_for(entry, view, now) | {"is_ranks": is_ranks}
        if is_ranks:
            heard = self._details.heard(entry)
            values["ranks"] = rank_map(entry.job, entry.pods or (), heard or (), now)
            values |= {"is_reading": heard is None, "has_agent": bool(with_agent(entry))}
            return _Page("ranks.html", values)
        replicas, replica = job_page.replicas_to_follow(entry, request.query.get("replica", ""))
        others = (each for each in snapshot.called(namespace, view.name) if each is not entry)
        values |= {
            "is_reading": self._details.steps(entry, ALONE_SECONDS, in_depth=True) is None,
            "replicas": replicas,
            "replica": replica,
            "ALL_REPLICAS": ALL_REPLICAS,
            "other_runs": list(others)[:_MOST_RUNS],
        }
        return _Page("job.html", values)

    def _comparison(self, snapshot: Snapshot, search: Search, name: str, now: datetime) -> _Page:
        found, _ = search.among(entry.row for entry in snapshot.entries.values())
        if not found:
            why = "Their records may have expired."
            return _not_found(snapshot, f"There are no jobs of {name or 'that search'}", why)
        newest = search._replace(order="age").ordered(found)[:_MOST_CURVES]
        rows = (self._row_now(snapshot.entries[row.uid], now, in_depth=True) for row in newest)
        ranked = [(snapshot.entries[row.uid], row) for row in Search(order="loss").ordered(rows)]
        self._details.judge([snapshot.entries[row.uid] for row in newest])
        steps = [self._details.steps(e, AMONG_OTHERS_SECONDS, in_depth=True) for e, _ in ranked]
        jobs = (with_live(e.job, s and s.live) for (e, _), s in zip(ranked, steps, strict=True))
        table = [(entry, row, job_page.swept_values(entry.job)) for entry, row in ranked]
        variables = dict.fromkeys(variable for *_, values in table for variable in values)
        values = {"search": search, "name": name, "total": len(found), "rows": table}
        return _Page(
            "comparison.html",
            {
                **values,
                "variables": list(variables)[:_MOST_VARIABLES],
                "curves": tuple(job.state.lifetime.progress.losses for job in jobs),
                "is_reading": None in steps,
            },
        )

    def _gpu_time(self, request: Request, snapshot: Snapshot) -> _Page:
        namespace, asked = (
            request.query.get("namespace", ""),
            _number(request.query.get("days", "")),
        )
        period = asked if asked in _PERIODS else _USUAL_PERIOD
        found = self._details.gpu_time(snapshot, namespace, period)
        namespaces = (entry.row.namespace for entry in snapshot.entries.values())
        values = {
            **(found._asdict() if found else {"usage": None}),
            "summary": found and summary_of(found.usage),
            "namespaces": _choices(namespaces, namespace),
            "namespace": namespace,
            "period": period,
            "PERIODS": _PERIODS,
            "MOST_ROWS": _MOST_IN_TABLE,
        }
        return _Page("gpu_time.html", values)


def _sweeps(snapshot: Snapshot) -> _Page:
    members: dict[tuple[str, str], list[Row]] = defaultdict(list)
    for row in (entry.row for entry in snapshot.entries.values()):
        if name := row.labels.get(labels.SWEEP):
            members[row.namespace, name].append(row)
    sweeps = []
    for key, rows in members.items():
        done = (row for row in rows if row.state == Phase.SUCCEEDED and row.loss_order[0] == 0)
        best = min(done, key=lambda row: row.loss_order, default=None)
        created = max(row.created or LONG_AGO for row in rows)
        sweeps.append(_Sweep(*key, created, Counter(sorted(row.state for row in rows)), best))
    sweeps.sort(key=lambda sweep: (sweep.created, sweep.name), reverse=True)
    more = max(len(sweeps) - ROWS_PER_PAGE, 0)
    return _Page("sweeps.html", {"sweeps": sweeps[:ROWS_PER_PAGE], "more": more})


def _not_found(snapshot: Snapshot, what: str, why: str) -> _Page:
    if snapshot.is_loading:
        return _Page("no_jobs.html")  # It may be among the jobs that have yet to be read.
    return _Page("not_found.html", {"what": what, "why": why}, HTTPStatus.NOT_FOUND)


def _in_order(states: Iterable[str]) -> list[str]:
    order = {str(state): position for position, state in enumerate(_STATE_ORDER)}
    return sorted(states, key=lambda state: (order.get(state, len(order)), state))


def _choices(values: Iterable[str], chosen: str) -> list[str]:
    return sorted({*values, chosen} - {""})


def _number(text: str) -> int:
    return int(text) if text.isdecimal() and len(text) < 10 else 0
