"""What one process carries from one pass over a job to the next. All of it may be lost."""

from dataclasses import dataclass, field
from datetime import datetime

from controller.api.objects import WarningEvent
from controller.diagnosis.refusals import Refusal
from controller.quota.usage import Usage
from controller.reconcile.departures import Departures
from controller.reconcile.expectations import Expectations
from controller.reconcile.logs.keep import Ends


@dataclass(slots=True)
class Memory:
    uid: str
    expectations: Expectations = field(default_factory=Expectations)
    departures: Departures = field(default_factory=Departures)
    # Versions of the job that we have written over. A pass over one could undo an ending.
    superseded: set[str] = field(default_factory=set)
    refusal: Refusal | None = None
    # Since when passes have been stopping before they could act.
    stalled_since: datetime | None = None
    follows_departures: bool = False
    waiting_for_logs_since: datetime | None = None
    ends: Ends = field(default_factory=Ends)
    # True once we have looked for children that another operator created and did not label.
    adopted: bool = False
    # True once we have said that the job is another controller's.
    has_stood_back: bool = False
    warning: WarningEvent | None = None
    # By role, what dry runs showed its pods to cost, and the versions of all that this rests on.
    measured: dict[str, Usage] = field(default_factory=dict)
    measured_under: object = None
    # These three are on the monotonic clock.
    suspect_since: float | None = None
    next_inspection: float = 0.0
    next_pass: float = 0.0
