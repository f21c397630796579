"""One row of the table of error classes."""

from dataclasses import dataclass


@dataclass(frozen=True, kw_only=True, eq=False)
class ErrorClass:
    """One kind of failure, and what to do about it."""

    name: str
    # A wider class. A failure policy that names that one matches this one too.
    kind_of: str | None = None
    # True if a rank reports it because another rank has failed or stalled.
    is_secondary: bool = False
    # True if the same job, unchanged, has a fair chance of getting past it.
    retry_helps: bool = False
    # True if, even so, the program itself can cause it, and then does so at the same step again.
    may_recur: bool = False
    # True if a leak can cause it, so that a retry from a checkpoint gets further after all.
    builds_up: bool = False
    blames_node: bool = False
    # This holds wherever the program ran.
    advice: str
    # This is given instead where the program is known to have run in a pod.
    advice_for_pod: str = ""
    # Lower-case phrases, each to be found in one line of the error. `*` stands for any text,
    # a leading `^` for the start of the line, and a trailing `$` for the end of a word.
    patterns: tuple[str, ...] = ()
    # Phrases of the same form that healthy programs print too, or that errors of other classes
    # have. They count only in what is known to be an error, and only if no pattern matches.
    hints: tuple[str, ...] = ()
