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
    under_way: dict[str, TaskID] = {}
    bars = Progress(
        "Installing {task.description:<14}",
        BarColumn(),
        TaskProgressColumn(),
        TimeElapsedColumn(),
        console=console,
        transient=True,
        disable=not console.is_terminal,
    )

    def report(what: str, done: int, total: int | None) -> None:
        with lock:
            if what not in under_way:
                under_way[what] = bars.add_task(what, total=None)
                bars.start()
                if not console.is_terminal:
                    console.print(f"Installing {what}, once only", highlight=False)
            bars.update(under_way[what], completed=done, total=total)
            if done == total:
                del under_way[what]
                if not under_way:
                    bars.live.stop()

    try:
        yield report
    finally:
        with lock:
            # After a failure, the other installs may still report.
            bars.disable = True
            bars.live.stop()
