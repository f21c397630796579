"""Makes text from jobs, pods and the API server fit for a condition or an event."""

from collections.abc import Sequence

MAX_MESSAGE = 2048


def shorten(text: str, limit: int = MAX_MESSAGE) -> str:
    """One printable line of at most `limit` characters."""
    line = " ".join(text[: 4 * limit].split())
    if not line.isprintable():
        line = "".join(character if character.isprintable() else "?" for character in line)
    return line if len(line) <= limit else line[: limit - 3] + "..."


def abridge(text: str, limit: int) -> str:
    """Like `shorten`, but cuts out the middle. A program's last words are usually its error."""
    line = shorten(text, len(text))
    head = limit // 4
    return line if len(line) <= limit else f"{line[:head]} ... {line[head + 5 - limit :]}"


def name_some(names: Sequence[str], most: int = 3) -> str:
    more = f" and {len(names) - most} more" if len(names) > most else ""
    return ", ".join(names[:most]) + more


def enumerate_within_limit(items: Sequence[object]) -> str:
    """As many of `items` as fit in a message, then a count of the rest."""
    room = MAX_MESSAGE - 100
    shown: list[str] = []
    for item in items:
        text = shorten(str(item), 500)
        room -= len(text) + 2
        if room < 0:
            shown.append(f"and {len(items) - len(shown)} more")
            break
        shown.append(text)
    return "; ".join(shown)


def sentences(*parts: str) -> str:
    """Joins those that are not empty. None of them ends with a full stop."""
    return ". ".join(filter(None, parts))


def count(number: int, noun: str) -> str:
    return f"{number} {noun}" if number == 1 else f"{number} {noun}s"
