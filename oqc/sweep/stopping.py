"""Signals in a launcher's processes: a request to stop is not a job's failure."""

import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from typing import Any

from oqc.training.signals import stop_signals


class Stop(BaseException):
    """Passes `run_job`, which takes every Exception and SystemExit for a failure."""


@contextmanager
def handling(handlers: dict[signal.Signals, Callable[[int, Any], Any]]) -> Iterator[None]:
    before = {number: signal.signal(number, handler) for number, handler in handlers.items()}
    try:
        yield
    finally:
        for number, handler in before.items():
            signal.signal(number, signal.SIG_DFL if handler is None else handler)


@contextmanager
def signals_pass_jobs() -> Iterator[None]:
    """submitit's handler requeues and then exits, or raises. Carry either past the job that it interrupts."""

    def relay(handler: Callable[[int, Any], Any], number: int, frame: Any) -> None:
        try:
            handler(number, frame)
        except (Exception, SystemExit) as error:
            raise Stop from error

    handlers = {number: signal.getsignal(number) for number in stop_signals()}
    try:
        with handling({number: partial(relay, handler) for number, handler in handlers.items() if callable(handler)}):
            yield
    except Stop as stop:
        raise stop.__cause__ or stop from None
