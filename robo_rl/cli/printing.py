"""Terminal output. Results go to standard output; progress and messages to standard error."""

import json
import re
import sys
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from rich import box
from rich.console import Console
from rich.progress import BarColumn, Progress, TaskProgressColumn, TextColumn, TimeRemainingColumn
from rich.table import Table
from rich.text import Text


def plain(text: str) -> str:
    """Names come from users' files, and must not steer the terminal."""
    return re.sub(r"[\x00-\x09\x0b-\x1f\x7f-\x9f]", "?", text)


def say(message: str) -> None:
    print(plain(message), file=sys.stderr)


def show(line: str) -> None:
    print(plain(line), flush=True)


def show_json(document: Any) -> None:
    print(json.dumps(document, indent=2, allow_nan=False))


def show_notes(notes: Iterable[str]) -> None:
    for note in notes:
        show(f"note: {note}")


def show_address(url: str) -> None:
    show(f"Open {url} in a browser. Ctrl-C ends it.")


def cell(value: Any) -> str:
    if isinstance(value, list | tuple):
        return ", ".join(map(cell, value))
    return "-" if value is None else f"{value:.4g}" if isinstance(value, float) else str(value)


def span(interval: Sequence[float] | None) -> str:
    return " to ".join(map(cell, interval)) if interval else "-"


def show_table(headings: Sequence[str], rows: Iterable[Sequence[Any]]) -> None:
    table = Table(box=box.SIMPLE_HEAD)
    for heading in headings:
        table.add_column(heading, overflow="fold")
    styles = {"pass": "green", "FAIL": "bold red"}
    for row in rows:
        table.add_row(*(Text(plain(cell(value)), styles.get(cell(value), "")) for value in row))
    console = Console()
    console.width = console.width if console.is_terminal else 160
    console.print(table)


def progress_bar() -> Progress:
    """Draws only on a terminal. Its owner refreshes it: a drawing thread would compete with the work."""
    console = Console(stderr=True)
    return Progress(
        TextColumn("{task.description}", markup=False),
        BarColumn(bar_width=24),
        TaskProgressColumn(),
        TimeRemainingColumn(compact=True),
        TextColumn("left  {task.fields[note]}", markup=False),
        console=console,
        auto_refresh=False,
        transient=True,
        disable=not console.is_terminal,
    )


@contextmanager
def share_bar(title: str) -> Iterator[Callable[[float], None]]:
    """Gives a function to call with the share that is done. The bar appears at the first call."""
    bar = progress_bar()
    job = bar.add_task(title, total=100, completed=-1, note="")

    def advance(share: float) -> None:
        if int(100 * share) > bar.tasks[job].completed:
            bar.start()
            bar.update(job, completed=int(100 * share), refresh=True)

    try:
        yield advance
    finally:
        if bar.live.is_started:
            bar.stop()
