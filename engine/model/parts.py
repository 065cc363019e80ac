"""What the stored pieces of a model have in common.

A part is a frozen dataclass of arrays, numbers, text and other parts. Kernels do not check
indices, so every part has a `check` that runs before a loaded model is used.
"""

from dataclasses import dataclass
from typing import Any, TypeVar, dataclass_transform

import numpy as np
from numpy.typing import DTypeLike

from engine.core.arrays import Array

Class = TypeVar("Class", bound=type)

# The only classes that a model file can name.
PARTS: dict[str, type] = {}


@dataclass_transform(frozen_default=True, eq_default=False)
def part(cls: Class) -> Class:
    dataclass(frozen=True, eq=False)(cls)
    PARTS[cls.__name__] = cls
    return cls


def require(condition: Any, what: str) -> None:
    if not condition:
        raise ValueError(what)


def expect(array: Array, dtype: DTypeLike, *shape: int | None) -> None:
    """Require a type and a shape, in which None is any length."""
    require(isinstance(array, np.ndarray) and array.dtype == dtype, "an array has the wrong type")
    fits = array.ndim == len(shape) and all(
        wanted in (None, found) for wanted, found in zip(shape, array.shape, strict=True)
    )
    require(fits, "an array has the wrong shape")


def expect_within(indices: Array, low: int, stop: int) -> None:
    inside = indices.size == 0 or (indices.min() >= low and indices.max() < stop)
    require(inside, "an index is out of range")
