"""Progress on standard error: a bar on a terminal, a line now and then in a log, or nothing."""

import sys
import time
from collections.abc import Iterable, Iterator, Sized
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Self, TypeVar

from tqdm import tqdm

T = TypeVar("T")

BAR_DELAY = 1.0  # seconds; a shorter job shows no bar
LINE_SECONDS = 30.0  # between two lines of a log

_shown = ContextVar("shown", default=True)


@contextmanager
def shown(wanted: bool) -> Iterator[None]:
    """Hide all progress inside this block unless `wanted`. An outer block that hides it wins."""
    token = _shown.set(wanted and _shown.get())
    try:
        yield
    finally:
        _shown.reset(token)


def is_shown() -> bool:
    """Return False under `--quiet` or `progress=False`."""
    return _shown.get()


def say(line: str) -> None:
    """Print a line about the work in progress, above any bar, unless progress is hidden."""
    if is_shown():
        tqdm.write(line, file=sys.stderr)


class Progress:
    """A count of finished work, for use in a `with` block.

    Parameters
    ----------
    description : str
        What is being done.
    total : int, optional
        How much there is to do.
    unit : str
        What is counted, in the plural.
    initial : int
        How much was done earlier. It does not count towards the rate.
    """

    def __init__(
        self, description: str, total: int | None = None, unit: str = "images", initial: int = 0
    ) -> None:
        self.done = self._initial = initial
        self.note = ""  # shown after the count
        self._description, self._total, self._unit = description, total, unit
        self._started = self._last_line = time.monotonic()
        interactive = sys.stderr.isatty() or "ipykernel" in sys.modules
        self._in_log = is_shown() and not interactive
        self._bar = tqdm(
            desc=description,
            total=total,
            initial=initial,
            unit=f" {unit}",
            delay=BAR_DELAY,
            smoothing=0,
            miniters=0,  # show the time passing, also while nothing ends
            disable=not (is_shown() and interactive),
        )

    def update(self, count: int = 1) -> None:
        """Add to the count."""
        self.done += count
        self._bar.set_postfix_str(self.note, refresh=False)
        self._bar.update(count)
        if self._in_log and time.monotonic() >= self._last_line + LINE_SECONDS:
            self._print_line()

    def close(self) -> None:
        """End the bar, or give the last count in a log that has had earlier ones."""
        self._bar.close()
        if self._in_log and self._last_line > self._started:
            self._print_line()
        self._in_log = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _print_line(self) -> None:
        self._last_line = time.monotonic()
        rate = (self.done - self._initial) / max(self._last_line - self._started, 1e-9)
        of_total = "" if self._total is None else f" of {self._total:,}"
        parts = [f"{self._description}: {self.done:,}{of_total} {self._unit}", f"{rate:,.1f}/s"]
        if rate and self._total is not None and self.done < self._total:
            parts.append(f"{tqdm.format_interval((self._total - self.done) / rate)} left")
        if self.note:
            parts.append(self.note)
        print(", ".join(parts), file=sys.stderr, flush=True)


def track(
    items: Iterable[T], description: str, total: int | None = None, unit: str = "images"
) -> Iterator[T]:
    """Yield `items`, and show how many have been dealt with. `total` defaults to their length."""
    if total is None and isinstance(items, Sized):
        total = len(items)
    with Progress(description, total, unit) as progress:
        for item in items:
            yield item
            progress.update()
