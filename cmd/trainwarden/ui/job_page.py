"""The values from which the templates of one job are filled, served or saved as a file."""

from collections.abc import Sequence
from datetime import UTC, datetime

from controller.api import labels
from controller.api.job import Job
from controller.api.pod import Pod
from controller.masking import mask
from controller.views.job_view import JobView, duration_of
from controller.views.pods import short_name
from controller.views.ranks import lead_replica, rank_map
from controller.views.rows import row_of
from controller.views.scope import Scope
from trainwarden.sweeps.grid import values_of
from trainwarden.ui.catalog import Entry
from trainwarden.ui.log_feed import ALL_REPLICAS
from trainwarden.ui.rendering import Request, inline_style, placed, render
from trainwarden.ui.suggestions import Suggestions

# With more pods than this, their merged logs would be too much to read.
_MOST_MERGED = 16


def swept_values(job: Job) -> dict[str, str]:
    return {name: mask(value) for name, value in values_of(job.metadata.annotations).items()}


def values_for(entry: Entry, view: JobView, now: datetime) -> dict[str, object]:
    return {
        "entry": entry,
        "view": view,
        "sweep": view.labels.get(labels.SWEEP, ""),
        "values": swept_values(entry.job),
        "duration": duration_of(entry.job, now),
        "spans": placed(view.spans),
    }


def replicas_to_follow(entry: Entry, asked: str) -> tuple[list[str], str]:
    """The choices, and the one that is chosen: by default where the error or the steps are."""
    job, cause = entry.job, entry.row.root_cause
    leads = filter(None, [lead_replica(job)])
    likely = [cause.replica] if cause and job.status.finished else []
    with_pods = [short_name(job, pod) for pod in entry.pods or ()]
    names = list(dict.fromkeys((*leads, *with_pods, *likely)))
    if len(names) != 1 and len(names) <= _MOST_MERGED:
        names.append(ALL_REPLICAS)
    return names, asked if asked in names else (*likely, *names)[0]


def saved_page(job: Job, pods: Sequence[Pod] | None, view: JobView, scope: Scope) -> str:
    """One file, with no script. It has no more of the logs than `explain` prints."""
    now = datetime.now(UTC)
    entry = Entry(job, pods, row_of(job, pods, now))
    return render(
        "job.html",
        Request(),
        **values_for(entry, view, now),
        **inline_style(),
        now=now,
        ranks=rank_map(job, pods, (), now) if pods else None,
        suggestions=Suggestions(scope),
        is_reading=False,
        other_runs=(),
    )
