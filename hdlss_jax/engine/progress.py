"""A progress bar on standard error, for jobs that take more than a second."""

import contextlib
import sys
import time
from collections.abc import Callable, Iterator
from typing import Any, NamedTuple

_DELAY = 1.0  # seconds. A shorter job would only make the bar flicker.
_WORTH_SAVING = 60.0  # seconds


class Advice(NamedTuple):
    """A way to save some `share` of the time."""

    text: str
    share: float


def _bar() -> Any:
    from rich import progress
    from rich.console import Console

    columns = progress.BarColumn(), progress.TaskProgressColumn(), progress.TimeRemainingColumn()
    label = progress.TextColumn("{task.description}", markup=False)
    return progress.Progress(label, *columns, progress.TextColumn("left"), console=Console(stderr=True), transient=True)


@contextlib.contextmanager
def show_progress(
    total: float, label: str, shown: bool | None, advice: Advice | None = None
) -> Iterator[Callable[[float], None]]:
    """A function that reports work done. With `shown=None` the bar appears on a terminal only.

    `advice` is printed once, if it would save a minute of the time that is left.
    """
    if not (sys.stderr is not None and sys.stderr.isatty() if shown is None else shown):
        yield lambda _: None
        return
    started, done = time.monotonic(), 0.0
    bar: Any = None

    def advance(amount: float) -> None:
        nonlocal bar, done, advice
        done += amount
        if bar is None and time.monotonic() - started > _DELAY:
            bar = stack.enter_context(_bar())
            bar.add_task(label, total=total, completed=done)
        elif bar is not None:
            task = bar.tasks[0]
            bar.update(task.id, completed=done)
            if advice and task.elapsed > 2 * _DELAY and (task.time_remaining or 0) * advice.share > _WORTH_SAVING:
                bar.console.print(advice.text, markup=False, highlight=False)
                advice = None

    with contextlib.ExitStack() as stack:
        yield advance
