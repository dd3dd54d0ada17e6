"""When a run is saved: by the clock, after an epoch, and before a signal takes effect."""

import logging
import signal
from collections.abc import Callable
from time import perf_counter

from oqc.training.ranks import Ranks
from oqc.training.signals import HeldSignals

log = logging.getLogger(__name__)

# Where epochs are so short that saving after each would take more than this share of the time, some are skipped.
_SAVING_SHARE = 0.02


class Saving:
    """`save` writes a checkpoint. Every rank makes the same calls, and the leader alone saves."""

    def __init__(self, save: Callable[[], None], minutes: float, ranks: Ranks, signals: HeldSignals) -> None:
        self._save, self._minutes, self._ranks, self._signals = save, minutes, ranks, signals
        self._saved_at, self._took = perf_counter(), 0.0

    def after_step(self, step: int) -> None:
        self._save_if(perf_counter() - self._saved_at >= 60 * self._minutes, step)

    def after_epoch(self, step: int, *, last: bool) -> None:
        self._save_if(not last and self._took <= _SAVING_SHARE * (perf_counter() - self._saved_at), step)

    def _save_if(self, due: bool, step: int) -> None:
        """Also saves when any rank has been asked to stop, and then lets that signal act."""
        stop = self._ranks.max(self._signals.pending)
        if (due or stop) and self._ranks.leads:
            started = perf_counter()
            self._save()
            self._saved_at = perf_counter()
            self._took = self._saved_at - started
        if stop:
            self._ranks.from_leader(None)  # nobody stops before the leader has saved
            log.info("%s: saved at step %d. The same command resumes.", signal.Signals(stop).name, step)
            self._signals.deliver(stop)
