"""Chooses the checkpoint from which all ranks begin, and tells a failed load from other errors."""

from __future__ import annotations

import errno
import traceback
import zlib
from collections.abc import Callable, Collection
from pathlib import Path
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from controller.agent.trainwarden_ledger import NAME, Entry, Ledger
    from controller.agent.trainwarden_peers import Peers
else:
    from trainwarden_ledger import NAME, Entry, Ledger

# Rank 0 may prepare data for long before it trains. This is transformers' own limit for that.
_WAIT_SECONDS = 1800
NOT_SHARED = "the ranks do not all see the same checkpoints in {}, so they cannot resume from them"
# The words of errors that come from a lost peer or from the machine.
_NOT_THE_FILE = ("gloo", "nccl", "distbackend", "diststore", "distnetwork", "connection")
_NOT_THE_FILE_EITHER = ("memory", "cuda error", "killed by signal")


class Choice(NamedTuple):
    """What the script itself would resume from."""

    # Absolute, or empty for none.
    path: str = ""
    # True if it asks for the newest, and not for this one.
    means_newest: bool = False
    # The file that is written last in that checkpoint, if the checkpoint looks finished.
    last_file: Path | None = None


class Options(NamedTuple):
    # The best first. If it is empty training begins afresh, and None leaves it to the script.
    entries: list[Entry] | None
    # Each is a reason and its detail.
    notices: list[tuple[str, str]]


def options_for(ledger: Ledger, choice: Choice) -> Options:
    """An entry without an ID is the script's own affair, and so is a failure to load it."""
    if ledger.is_repeated:
        return Options(None, [])
    if not ledger.exists:
        return Options(None, _about_other_settings(ledger))
    scripts = [each.path for each in ledger.entries if not each.by_agent]
    if choice.path and not choice.means_newest and choice.path not in scripts[-1:]:
        detail = (
            f"the script chooses {choice.path} by itself, so it does not resume from the newest"
        )
        return Options(None, [("NotCovered", detail)] if ledger.entries else [])

    whole: list[Entry] = []
    passed_over = []
    for entry in reversed(ledger.entries):
        if entry.is_unchanged() and not ledger.has_failed(entry.id):
            whole.append(entry)
        elif not whole and Path(entry.path).exists():
            passed_over.append(entry.path)
    if choice.path and choice.path not in (each.path for each in whole):
        unlisted = _unlisted(ledger, choice)
        if unlisted and _is_newer(choice, ledger):
            whole.insert(0, unlisted)
        elif unlisted and choice.path not in scripts:
            whole.append(unlisted)
        elif choice.path != ledger.origin:
            passed_over.append(choice.path)
    if choice.path and ledger.origin and ledger.origin not in scripts:
        whole += [Entry("", 0, ledger.origin)] if Path(ledger.origin).exists() else []
    paths = dict.fromkeys(each for each in passed_over if not whole or each != whole[0].path)
    return Options(whole, [("CheckpointPassedOver", each) for each in paths])


def _unlisted(ledger: Ledger, choice: Choice) -> Entry | None:
    """The script's newest, which we did not see finish. None if it is of no use."""
    if choice.last_file is None or (choice.path == ledger.origin and not _is_newer(choice, ledger)):
        return None
    name = f"{choice.path} {choice.last_file.stat().st_mtime}"
    identifier = f"{zlib.crc32(ascii(name).encode()):08x}"
    return None if ledger.has_failed(identifier) else Entry(identifier, 0, choice.path)


def _is_newer(choice: Choice, ledger: Ledger) -> bool:
    written_at = (ledger.folder / NAME).stat().st_mtime
    return choice.last_file is not None and choice.last_file.stat().st_mtime > written_at


def _about_other_settings(ledger: Ledger) -> list[tuple[str, str]]:
    for path in ledger.folder.parent.glob(f"*/{NAME}"):
        if (other := Ledger(path.parent)).entries and not other.is_over:
            detail = f"the model or its settings have changed since {other.entries[-1].path}"
            return [("NotCovered", f"{detail}, so it does not resume from that")]
    return []


def agree(peers: Peers, ledger: Ledger, choice: Choice) -> tuple[Ledger, Options]:
    """Returns rank 0's ledger, and those of its options that every rank can see.

    A rank waits for the others only if the job has a ledger, which shows that all of them had the
    agent before. So a rank without the agent never holds up a first attempt.
    """
    if not any(ledger.folder.parent.glob(f"*/{NAME}")):
        abandon(peers)
        return ledger, Options(None, [])
    offer = None
    if peers.rank == 0:
        entries, notices = options_for(ledger, choice)
        offer = str(ledger.folder), entries and [e._replace(files={}) for e in entries], notices
    while True:
        generation = peers.generation
        agreed = _agree_once(peers, offer)
        if agreed and peers.generation == generation:
            return agreed
        peers.join()
        if peers.generation == generation:
            return ledger, Options(None, [_not_shared(ledger)] if ledger.entries else [])


def abandon(peers: Peers) -> None:
    """Tells the other ranks not to wait for this one to agree."""
    peers.abandon("offer")
    peers.abandon("seen")


def _agree_once(peers: Peers, offer: object) -> tuple[Ledger, Options] | None:
    """It gives up if the others turn out to be in a newer generation of keys."""
    generation = peers.generation

    def gather(name: str, value: object, merge: Callable[[list[Any]], object]) -> Any:
        if peers.generation != generation:
            return None
        return peers.gather(name, value, merge, _WAIT_SECONDS, peers.join)

    if (agreed := gather("offer", offer, lambda values: values[0])) is None:
        return None
    folder, offered, notices = agreed
    ledger, entries = Ledger(Path(folder)), [Entry(*each) for each in offered or ()]
    if (seen := gather("seen", [_is_visible(each, ledger) for each in entries], _by_all)) is None:
        return None
    visible = [each for n, each in enumerate(entries) if seen[n]]
    if not all(seen[:1]):
        return ledger, Options(visible or None, [*notices, _not_shared(ledger)])
    return ledger, Options(None if offered is None else visible, notices)


def _not_shared(ledger: Ledger) -> tuple[str, str]:
    return "NotCovered", NOT_SHARED.format(ledger.folder.parents[1])


def _is_visible(entry: Entry, ledger: Ledger) -> bool:
    """A folder that is not shared has the checkpoint's name too, but only this rank's files."""
    is_listed = not entry.step or any(each.step == entry.step for each in ledger.entries)
    return not entry.id or (
        is_listed and Path(entry.path).exists() and not ledger.has_failed(entry.id)
    )


def _by_all(votes: list[list[bool]]) -> list[bool]:
    return [all(each[n] for each in votes) for n in range(len(votes[0]))]


def is_failed_load(error: BaseException, loaders: Collection[str]) -> bool:
    """True if the checkpoint is to blame. `loaders` name the framework's functions that load it."""
    codes: list[Any] = [frame.f_code for frame, _ in traceback.walk_tb(error.__traceback__)]
    text = f"{type(error).__name__} {error}".lower()
    # PyTorch's error for a broken shard is no Exception, so that no script catches it by mistake.
    is_error = isinstance(error, Exception) or type(error).__name__ == "CheckpointException"
    return (
        is_error
        and any(code.co_name in loaders for code in codes)
        and not any(code.co_filename.endswith("/distributed_c10d.py") for code in codes)
        and getattr(error, "errno", None) in (None, errno.ENOENT, errno.EINVAL)
        and not any(word in text for word in (*_NOT_THE_FILE, *_NOT_THE_FILE_EITHER))
    )
