"""Logs as one JSON object per line, on standard error."""

import logging
import os
import time
from contextlib import suppress
from contextvars import ContextVar
from typing import Any

import orjson

# The request or job that the current code works for. Every line carries it.
context: ContextVar[dict[str, Any]] = ContextVar("context")


def write(level: str, message: str, **fields: Any) -> None:
    """One line in one system call, so that the lines of several processes never mix."""
    line = {"time": time.time(), "level": level, "message": message, **context.get({}), **fields}
    with suppress(OSError, TypeError):  # A full disk under the log must not fail a request.
        os.write(2, orjson.dumps(line, default=str, option=orjson.OPT_APPEND_NEWLINE))


class Handler(logging.Handler):
    def emit(self, record: logging.LogRecord) -> None:
        fields: dict[str, Any] = {"logger": record.name, "pid": record.process}
        if record.exc_info:
            fields["exception"] = logging.Formatter().formatException(record.exc_info)
        write(record.levelname.lower(), record.getMessage(), **fields)


def configure(level: str) -> None:
    logging.basicConfig(handlers=[Handler()], level=logging.WARNING, force=True)
    logging.captureWarnings(True)
    logging.getLogger("cate").setLevel(level.upper())
    # RQ adds plain-text handlers to loggers that have none.
    for name in ("rq.worker", "rq.job"):
        logging.getLogger(name).addHandler(logging.NullHandler())
