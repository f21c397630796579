"""A cached Workload: Kueue's record of one job, which knows why the job waits."""

from controller.api.objects import Child, ObservedCondition, Slim, find_condition

# Reasons of Evicted begin with one of these after a deactivation. The second is of older releases.
_DEACTIVATIONS = ("Deactivated", "InactiveWorkload")


class _WorkloadSpec(Slim, frozen=True):
    active: bool = True


class AdmissionCheck(Slim, frozen=True):
    name: str = ""
    state: str = ""
    message: str = ""


class _WorkloadStatus(Slim, frozen=True):
    conditions: tuple[ObservedCondition, ...] = ()
    admission_checks: tuple[AdmissionCheck, ...] = ()


class Workload(Child, frozen=True):
    spec: _WorkloadSpec = _WorkloadSpec()
    status: _WorkloadStatus = _WorkloadStatus()

    def condition(self, type_: str) -> ObservedCondition:
        return find_condition(self.status.conditions, type_)

    @property
    def eviction(self) -> ObservedCondition | None:
        """Why it lost its quota. Kueue still shows a deactivation that has been undone."""
        evicted = self.condition("Evicted")
        is_undone = self.spec.active and evicted.reason.startswith(_DEACTIVATIONS)
        return evicted if evicted.status == "True" and not is_undone else None
