"""Holding a request to stop until the run is saved."""

import signal
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any, Self

# Ctrl-C, a scheduler's or the system's stop, a closed terminal, and Slurm's warnings.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


@contextmanager
def on_stop_signals(handler: Callable[[int, Any], None]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number in stop_signals()}
    try:
        yield
    finally:
        for number, earlier in before.items():
            signal.signal(number, signal.SIG_DFL if earlier is None else earlier)


def stop_signals() -> list[signal.Signals]:
    """List the stop signals that this system has, except ignored ones, such as SIGHUP under nohup."""
    if threading.current_thread() is not threading.main_thread():
        return []
    numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]


class HeldSignals:
    """Inside the block a signal is only noted. `deliver` then lets it do what it would have done."""

    def __init__(self) -> None:
        # Keep every signal, because Slurm follows its warning with a SIGTERM, and submitit requeues only on the former.
        self._held: list[int] = []
        self._handling = ExitStack()

    @property
    def pending(self) -> int:
        """The first signal that waits, or 0."""
        return self._held[0] if self._held else 0

    def __enter__(self) -> Self:
        self._handling.enter_context(on_stop_signals(self._hold))
        return self

    def __exit__(self, *exception: object) -> None:
        self._handling.close()
        held, self._held = self._held, []
        for number in dict.fromkeys(held):
            signal.raise_signal(number)

    def _hold(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and number in self._held:  # a second Ctrl-C does not wait
            self._held = []
            raise KeyboardInterrupt
        self._held.append(number)

    def deliver(self, number: int) -> None:
        """Raise the held signals and `number`, which may be another rank's. This returns if their handlers do."""
        self._held.append(number)
        self.__exit__()
        self.__enter__()
