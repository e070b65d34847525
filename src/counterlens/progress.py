"""Progress bars, drawn only inside `shown()`, so that the library itself stays silent."""

from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import TypeVar

from rich.console import Console
from rich.markup import escape
from rich.progress import Progress

Item = TypeVar("Item")
_display: ContextVar[Progress | None] = ContextVar("display", default=None)


@contextmanager
def shown() -> Iterator[None]:
    """Draw bars on standard error, if that is a terminal."""
    console = Console(stderr=True)
    if not console.is_terminal:
        yield
        return
    with Progress(console=console, transient=True) as display:
        token = _display.set(display)
        try:
            yield
        finally:
            _display.reset(token)


def track(items: Iterable[Item], description: str, total: int | None = None) -> Iterator[Item]:
    display = _display.get()
    if display is None:
        yield from items
        return
    task = display.add_task(
        escape(description), total=len(items) if isinstance(items, Sized) else total
    )
    try:
        for item in items:
            yield item
            display.advance(task)
    finally:
        display.remove_task(task)
