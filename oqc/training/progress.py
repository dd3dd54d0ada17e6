"""What a person watching sees: a bar in a terminal, and a line now and then in a log file."""

import logging
import sys
from multiprocessing import current_process
from typing import Any, Self

from tqdm import tqdm

log = logging.getLogger(__name__)

_FORMAT = "{desc} {percentage:3.0f}% {bar}{remaining} left{postfix}"
_SECONDS_BETWEEN_LINES = 30


class Progress:
    def __init__(self, steps: int, shown: bool) -> None:
        self._steps, self._shown = steps, shown
        self._bar: tqdm[Any] | None = None

    def show(self, step: int, where: str, figures: str) -> None:
        # The clock starts only now: the first steps compile, and say nothing of the time that is left.
        if self._bar is None:
            self._bar = self._start(step, where)
        self._bar.set_description_str(where, refresh=False)
        self._bar.set_postfix_str(figures, refresh=False)
        self._bar.update(step - self._bar.n)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        if self._bar is not None:
            self._bar.close()

    def _start(self, done: int, where: str) -> "tqdm[Any]":
        # Workers share a terminal, where their bars would draw over each other.
        drawn = sys.stderr.isatty() and current_process().name == "MainProcess"
        return tqdm(
            desc=where,
            total=self._steps,
            initial=done,
            bar_format=_FORMAT if drawn else _FORMAT.replace("{bar}", ""),
            file=sys.stderr if drawn else _Lines(),
            delay=0 if drawn else _SECONDS_BETWEEN_LINES,
            mininterval=0.2 if drawn else _SECONDS_BETWEEN_LINES,
            miniters=1,
            leave=False,
            disable=not self._shown,
        )


class _Lines:
    """Takes tqdm's redrawings as a file would, and logs each as a line."""

    def write(self, text: str) -> None:
        if text.strip():
            log.info("  %s", text.strip())

    def flush(self) -> None:
        pass
