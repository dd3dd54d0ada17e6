"""Our log, as a command and its workers show it."""

import logging
import os
import sys
from io import TextIOWrapper


class _Plain(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        label = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        print(label + self.format(record), file=sys.stderr, flush=True)


def show_messages(prefix: str = "") -> None:
    """Send our log to stderr. Under torchrun, ranks other than 0 show only errors."""
    if isinstance(sys.stdout, TextIOWrapper):  # as on stderr, a sign that the terminal lacks ends no command
        sys.stdout.reconfigure(errors="backslashreplace")
    logger, handler = logging.getLogger("oqc"), _Plain()
    logger.setLevel(logging.INFO if os.environ.get("RANK", "0") == "0" else logging.ERROR)
    handler.setFormatter(logging.Formatter(f"{prefix}%(message)s"))
    logger.handlers = [*(other for other in logger.handlers if not isinstance(other, _Plain)), handler]
