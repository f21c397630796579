"""Progress bars for the installs that a first use of the local cluster needs."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

from rich.console import Console
from rich.progress import BarColumn, Progress, TaskID, TaskProgressColumn, TimeElapsedColumn


@contextmanager
def install_progress(console: Console) -> Iterator[Callable[[str, int, int | None], None]]:
    """Yield a `localcluster.Progress` that draws a bar per install.

    It holds the terminal only while an install is under way, so the block may go on to use the
    cluster. Where output is not a terminal, it prints a line as each install begins.
    """
    lock = threading.Lock()
    under_way: dict[str, tuple[Progress, TaskID]] = {}

    def report(what: str, done: int, total: int | None) -> None:
        with lock:
            if what not in under_way:
                under_way[what] = _begin(console, what)
            bar, task = under_way[what]
            bar.update(task, completed=done, total=total)
            if done == total:
                del under_way[what]
                _end(bar)

    try:
        yield report
    finally:
        for bar, _ in under_way.values():
            _end(bar)


def _begin(console: Console, what: str) -> tuple[Progress, TaskID]:
    bar = Progress(
        "Installing {task.description:<14}",
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
    )
    if console.is_terminal:
        bar.start()
    else:
        console.print(f"Installing {what}, once only", highlight=False)
    return bar, bar.add_task(what, total=None)


def _end(bar: Progress) -> None:
    if bar.live.is_started:
        bar.stop()
