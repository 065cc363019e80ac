"""The one way in which kernels are compiled: serial, without the GIL, and cached on disk."""

import hashlib
import os
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path
from typing import Any, TypeVar, cast

import numba
import platformdirs

Function = TypeVar("Function", bound=Callable[..., Any])

# The package itself may be installed read-only.
_CACHE = Path(os.environ.get("NUMBA_CACHE_DIR") or platformdirs.user_cache_dir("cate-service"))


def _sources(namespace: dict[str, Any], seen: set[str]) -> set[str]:
    """The files of a module and of every kernel that it can call."""
    if namespace["__file__"] not in seen:
        seen.add(namespace["__file__"])
        for value in namespace.values():
            if isinstance(value, numba.core.dispatcher.Dispatcher):
                _sources(value.py_func.__globals__, seen)
    return seen


def inlined(function: Function) -> Function:
    """A kernel that is compiled into its callers, so that constant arguments unroll its loops."""
    return cast(Function, numba.njit(function, nogil=True, forceinline=True, error_model="numpy"))


def kernel(function: Function) -> Function:
    """Compile `function` at its first call.

    numba's cache notices edits to the function's own file only, so each kernel is cached in a
    folder named after all the sources that it reaches.
    """
    files = sorted(_sources(function.__globals__, set()))
    digest = hashlib.sha256(b"".join(Path(file).read_bytes() for file in files)).hexdigest()
    before = numba.config.CACHE_DIR  # type: ignore[attr-defined]
    numba.config.CACHE_DIR = str(_CACHE / digest[:16])  # type: ignore[attr-defined]
    try:
        # A closure has no stable key; it is cached inside the kernel that calls it.
        compiled = numba.njit(function, nogil=True, error_model="numpy")
        if function.__closure__ is None:
            with suppress(RuntimeError):  # No folder can be written: each process compiles.
                compiled.enable_caching()
        return cast(Function, compiled)
    finally:
        numba.config.CACHE_DIR = before  # type: ignore[attr-defined]
