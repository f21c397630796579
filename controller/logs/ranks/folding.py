"""Shows many ranks' stacks in little space."""

from collections.abc import Iterable
from dataclasses import dataclass

from controller.api.text import name_some
from controller.logs.ranks.reports import Reporter, name_of

MAX_BYTES = 16 * 1024
_CUT = "\n..."


@dataclass(frozen=True, slots=True)
class Fold:
    # As in "worker-1 (rank 2)".
    ranks: list[str]
    # The innermost frame first. Empty for ranks that gave none.
    stack: tuple[str, ...]


def fold(reporters: Iterable[Reporter]) -> list[Fold]:
    """The rarest stack first, since that is usually the one to read."""
    names: dict[tuple[str, ...], list[str]] = {}
    for each in reporters:
        names.setdefault(each.report.stack, []).append(name_of(each.replica, each.report))
    return sorted((Fold(ranks, stack) for stack, ranks in names.items()), key=_size)


def _size(each: Fold) -> int:
    return len(each.ranks)


def text_of(folds: Iterable[Fold]) -> str:
    return "\n\n".join(
        "\n  ".join((f"{name_some(each.ranks, 8)}:", *(each.stack or ("no answer",))))
        for each in folds
    )


def bounded(text: str) -> str:
    data = text.encode()
    if len(data) <= MAX_BYTES:
        return text
    return data[: MAX_BYTES - len(_CUT)].decode(errors="ignore").rpartition("\n")[0] + _CUT
