"""Holding a request to stop until the run is saved."""

import signal
import threading
from typing import Any, Self

# Ctrl-C, a scheduler's or the system's stop, and Slurm's warning as submitit asks for it.
_HELD = [getattr(signal, name) for name in ("SIGINT", "SIGTERM", "SIGUSR1", "SIGUSR2") if hasattr(signal, name)]


class HeldSignals:
    """Inside the block a signal only sets `pending`. `deliver` then lets it do what it would have done."""

    def __init__(self) -> None:
        self.pending = 0
        self._handlers: dict[int, Any] = {}

    def __enter__(self) -> Self:
        if threading.current_thread() is threading.main_thread():
            self._handlers = {number: signal.signal(number, self._hold) for number in _HELD}
        return self

    def __exit__(self, *exception: object) -> None:
        for number, handler in self._handlers.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)
        if self.pending:
            number, self.pending = self.pending, 0
            signal.raise_signal(number)

    def _hold(self, number: int, frame: object) -> None:
        impatient = number == self.pending == signal.SIGINT
        self.pending = 0 if impatient else number
        if impatient:
            raise KeyboardInterrupt

    def deliver(self, number: int) -> None:
        """Returns where the signal's own handler does, as submitit's does for SIGTERM."""
        self.pending = number
        self.__exit__()
        self.__enter__()
