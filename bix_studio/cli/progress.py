"""A progress bar on standard error, shown only if that is a terminal."""

import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager

lazy from rich.console import Console
lazy from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn

from bix_studio.cli.common import is_terminal

BAR_WIDTH = 24

type ProgressBarUpdater = Callable[[str, float | None, str], None]
"""Takes the stage, the fraction done (None if unknown) and a detail text."""


@contextmanager
def open_progress_bar() -> Iterator[ProgressBarUpdater]:
    """Yield a function that updates the bar. The bar is erased on exit."""
    if not is_terminal(sys.stderr):
        yield lambda stage, fraction_done, detail: None
        return
    progress = Progress(
        TextColumn("{task.description}"),
        BarColumn(BAR_WIDTH),
        TaskProgressColumn(),
        TextColumn("{task.fields[detail]}", markup=False),
        console=Console(stderr=True),
        transient=True,
        redirect_stdout=False,
    )
    with progress:
        task_id = progress.add_task("Starting", total=1, detail="")
        yield lambda stage, fraction_done, detail: progress.update(
            task_id, description=stage, completed=fraction_done or 0, detail=detail
        )
