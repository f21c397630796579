"""Ends that are told by a scheduler or by the form of the error, more than by its words."""

from controller.api.error_classes.row import ErrorClass

CLASSES = (
    ErrorClass(
        name="TimeLimit",
        advice="The job ran until its time limit. Ask for more time (Slurm's --time), or resume "
        "from a checkpoint in another job. If its output had stopped long before, it hung.",
        patterns=("cancelled at*due to time limit", "job killed: walltime", "term_runlimit"),
    ),
    ErrorClass(
        name="Terminated",
        retry_helps=True,
        advice="The scheduler ended the job, for a preemption, a failed node or someone's request. "
        "Submit it again, and resume from its last checkpoint.",
        patterns=(
            "cancelled at*due to ",
            "job * on * cancelled at",
            "srun: error: node failure on",
        ),
    ),
    ErrorClass(
        name="Crash",
        retry_helps=True,
        may_recur=True,
        advice="Native code crashed. Check that the compiled packages are built for each other; "
        "PYTHONFAULTHANDLER=1 makes Python print the line that called it.",
        patterns=tuple(f"died with <signals.sig{name}" for name in ("segv", "abrt", "bus", "ill")),
    ),
    ErrorClass(
        name="Exception",
        advice="The log does not show whether the program or its surroundings are at fault. Start "
        "with that error: if a second run ends in the same way, look at what raised it.",
    ),
    ErrorClass(
        name="Killed",
        retry_helps=True,
        may_recur=True,
        advice="Signal 9 most often means that host memory ran out. Compare the job's memory use "
        "with its limit (in Slurm, sacct's MaxRSS with --mem), and raise the limit if they are "
        "close.",
        advice_for_pod="Signal 9 most often means that memory ran out. Compare the pod's memory "
        "use with its limit, and raise the limit if they are close.",
        patterns=("died with <signals.sigkill",),
    ),
    ErrorClass(
        name="Exit",
        retry_helps=True,
        may_recur=True,
        advice="The rank left no error, so read its last output. If a signal ended it, "
        "PYTHONFAULTHANDLER=1 makes Python print where it was.",
    ),
)
