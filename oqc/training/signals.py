"""Holding a request to stop until the run is saved."""

import signal
import threading
from typing import Any, Self

# Ctrl-C, a scheduler's or the system's stop, a closed terminal, and Slurm's warnings.
_NAMES = ("SIGINT", "SIGTERM", "SIGHUP", "SIGUSR1", "SIGUSR2")


def stop_signals() -> list[signal.Signals]:
    """Those that this system has and this process heeds. Under nohup, for one, it ignores SIGHUP."""
    if threading.current_thread() is not threading.main_thread():
        return []
    numbers = [getattr(signal, name) for name in _NAMES if hasattr(signal, name)]
    return [number for number in numbers if signal.getsignal(number) is not signal.SIG_IGN]


class HeldSignals:
    """Inside the block a signal is only noted. `deliver` then lets it do what it would have done."""

    def __init__(self) -> None:
        # All of them: Slurm follows its warning with a SIGTERM, and submitit requeues on the first alone.
        self._held: list[int] = []
        self._handlers: dict[int, Any] = {}

    @property
    def pending(self) -> int:
        """The first signal that waits, or 0."""
        return self._held[0] if self._held else 0

    def __enter__(self) -> Self:
        self._handlers = {number: signal.signal(number, self._hold) for number in stop_signals()}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        self._handlers = {}
        held, self._held = self._held, []
        for number in dict.fromkeys(held):
            signal.raise_signal(number)

    def _hold(self, number: int, frame: object) -> None:
        if number == signal.SIGINT and number in self._held:  # a second Ctrl-C does not wait
            self._held = []
            raise KeyboardInterrupt
        self._held.append(number)

    def deliver(self, number: int) -> None:
        """`number` may be another rank's. Returns where the signals' handlers do, as submitit's does for SIGTERM."""
        self._held.append(number)
        self.__exit__()
        self.__enter__()
