"""What long jobs tell the person who waits, on standard error."""

import sys
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import TypeVar

_Item = TypeVar("_Item")


@dataclass(frozen=True)
class Reporter:
    quiet: bool = False

    def say(self, message: str) -> None:
        if not self.quiet:
            print(message, file=sys.stderr, flush=True)

    @contextmanager
    def bar(self, title: str, total: int) -> Iterator[Callable[[int], None]]:
        """Yield a function that advances a progress bar, shown on terminals only."""
        if self.quiet or not sys.stderr.isatty():
            yield lambda count: None
            return

        from rich.console import Console
        from rich.progress import MofNCompleteColumn, Progress

        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), transient=True, redirect_stdout=False) as progress:
            task = progress.add_task(title, total=total)
            yield lambda count: progress.advance(task, count)

    def track(self, items: Iterable[_Item], title: str, total: int) -> Iterator[_Item]:
        with self.bar(title, total) as advance:
            for item in items:
                yield item
                advance(1)


QUIET = Reporter(quiet=True)
