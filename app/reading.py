"""Reading untrusted files for the API, in a child that may run out of memory without harm."""

import gc
import multiprocessing
import os
from collections.abc import Callable
from multiprocessing import forkserver
from pathlib import Path
from typing import Any, TypeVar

import orjson
import polars as pl

from engine.core.errors import InputError, LimitError
from engine.table.files.archives import Part
from engine.table.options import ReadOptions
from engine.table.upload.convert import convert
from engine.table.wording import brief
from store import logs
from store.errors import TooLarge, is_disk_full
from store.problems import Failure, problem_for
from store.settings import Settings
from worker.child import Child, Exceeded, Send, without_allocator_threads

Result = TypeVar("Result")
PREVIEW_ROWS = 10
PREVIEW_CHARACTERS = 200


def prepare() -> None:
    """Start the process that children are forked from, with its imports done."""
    # polars imports `numpy.ma` when it first meets an array.
    multiprocessing.set_forkserver_preload([__name__, "app.unpacking", "numpy.ma"])
    without_allocator_threads()
    forkserver.ensure_running()


def capped(settings: Settings, work: Callable[..., Result], *args: Any) -> Result:
    """The result of `work(settings, *args)`, within the memory and time allowed to an upload."""
    prepare()
    try:
        with Child("forkserver", _run, settings, work, args) as child:
            for message in child.watch(settings.max_upload_memory, settings.max_upload_seconds):
                match message:
                    case ("done", result):
                        return result
                    case ("failed", problem):
                        raise Failure(problem)
    except Exceeded as exceeded:
        setting = "CATE_MAX_UPLOAD_" + ("MEMORY" if exceeded.limit == "memory" else "SECONDS")
        raise TooLarge(
            f"upload_{exceeded.limit}_limit",
            f"Reading the file takes more {exceeded.limit} than {setting} allows. Send fewer rows "
            "or columns, or raise the limit.",
        ) from None
    raise InputError(
        "unreadable_file", "The file stopped its reader: it is damaged, or too large for memory."
    )


def convert_upload(
    settings: Settings, source: list[Part], target: Path, options: ReadOptions
) -> dict[str, Any]:
    """Write the upload as Parquet. Returns its summary, with a preview of the first rows."""
    summary = convert(source, target, options, settings)
    head = pl.scan_parquet(target, glob=False).head(PREVIEW_ROWS).collect()
    cut = [c.str.head(PREVIEW_CHARACTERS) if c.dtype == pl.String else c for c in head]
    preview = orjson.loads(pl.DataFrame(cut).write_json())
    return {**summary.model_dump(mode="json"), "preview": preview}


def _run(send: Send, settings: Settings, work: Callable[..., Any], args: tuple[Any, ...]) -> None:
    # A collection would visit, and so copy, every object that the child inherited.
    gc.freeze()
    os.nice(settings.job_niceness)
    logs.configure(settings.log_level)
    try:
        send(("done", work(settings, *args)))
    except LimitError as error:
        send(("failed", problem_for(TooLarge(error.code, error.message, **error.details))))
    except BaseException as error:  # A panic in a Rust library is no `Exception`.
        if not isinstance(error, InputError) and not is_disk_full(error):
            logs.write("warning", "A file could not be read", exception=repr(error))
            error = InputError("unreadable_file", f"The file cannot be read: {brief(error)}")
        send(("failed", problem_for(error)))
