"""Errors as RFC 9457 problems, for replies and for failed jobs alike."""

import logging
from http import HTTPStatus
from typing import Any

from engine.core.errors import InputError
from store.errors import Broken, Conflict, NotFound, TooLarge, Unavailable, is_disk_full

log = logging.getLogger("cate")

Problem = dict[str, Any]
STATUSES = {NotFound: 404, Conflict: 409, TooLarge: 413}


class Failure(Exception):
    """An error that is a problem already."""

    def __init__(self, problem: Problem) -> None:
        super().__init__(problem["detail"])
        self.problem = problem


def problem(status: int, code: str, detail: str, /, **details: Any) -> Problem:
    title = HTTPStatus(status).phrase
    fixed = {"type": "about:blank", "title": title, "status": status, "code": code}
    return {**fixed, "detail": detail} | {
        name: value for name, value in details.items() if name not in (*fixed, "detail")
    }


def problem_for(error: BaseException) -> Problem:
    """What to tell the caller. A fault of our own is logged, and not shown."""
    if isinstance(error, Failure):
        return error.problem
    if isinstance(error, InputError):
        return problem(STATUSES.get(type(error), 422), error.code, error.message, **error.details)
    if isinstance(error, Unavailable):
        return problem(503, error.code, error.message)
    if isinstance(error, Broken):
        log.error("%s", error)
        return problem(500, error.code, error.message)
    if is_disk_full(error):
        log.error("The disk is full: %s", error)
        return problem(507, "disk_full", "The server's disk is full. Free some space and retry.")
    if isinstance(error, MemoryError):
        return problem(507, "out_of_memory", "The server has too little memory for this work.")
    log.error("Unexpected error", exc_info=error)
    return problem(500, "internal_error", "The service failed. Its log has the cause.")
