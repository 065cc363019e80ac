"""The levels of fixed effects, read from a table as integer codes."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import polars as pl

from engine.core.arrays import Array, Bools, Floats, Ints
from engine.core.errors import InputError, Notice, notice
from engine.spec.roles import MIN_ROWS
from engine.spec.spec import ModelSpec
from engine.table.columns import take, tidy
from engine.table.distinct import factorize
from engine.table.labels import label_key
from engine.table.wording import counted, quoted


class FixedEffect(NamedTuple):
    columns: tuple[str, ...]
    codes: Ints  # per row, dense from 0
    # Its place among the covariates, if it is one of them.
    covariate: int | None = None

    @property
    def levels(self) -> int:
        return int(self.codes.max()) + 1

    @property
    def name(self) -> str:
        return " × ".join(map(quoted, self.columns))

    def sums(self, values: Array | None = None) -> Array:
        """Per row, the sum over its level. Without values, the level's rows."""
        return np.bincount(self.codes, values)[self.codes]

    def still(self, values: Floats) -> Bools:
        """Per row, whether the values never move within its level, but for rounding."""
        some = np.zeros(self.levels)
        some[self.codes] = values
        return self.sums(np.abs(values - some[self.codes]) > 1e-6 * values.std()) == 0


def read_level(frame: pl.DataFrame, rows: Ints, columns: tuple[str, ...]) -> FixedEffect:
    """Spellings of one label are one level, and so are the gaps."""
    joint = np.zeros(len(rows), np.int64)
    for name in columns:
        values, codes = factorize(tidy(take(frame[name], rows)))
        if values.dtype == pl.String:
            codes = factorize(pl.Series([label_key(text or "") for text in values]))[1][codes]
        joint = factorize(pl.Series(joint * len(values) + codes))[1] if joint.any() else codes
    return FixedEffect(columns, joint)


def read_levels(
    frame: pl.DataFrame, rows: Ints, spec: ModelSpec, covariates: Sequence[str]
) -> tuple[FixedEffect, ...]:
    places: dict[tuple[str, ...], int] = {(name,): place for place, name in enumerate(covariates)}
    each = (read_level(frame, rows, columns) for columns in spec.absorbed)
    return tuple(effect._replace(covariate=places.get(effect.columns)) for effect in each)


def accompanied(frame: pl.DataFrame, rows: Ints, spec: ModelSpec) -> tuple[Ints, list[Notice]]:
    """Without the rows that are alone in a level, which fits them exactly whatever the effect."""
    if not spec.absorbed:
        return rows, []
    effects, causes = read_levels(frame, rows, spec, ()), set[str]()
    keep, before = np.ones(len(rows), bool), -1
    while before != (before := int(keep.sum())):
        for effect in effects:
            if (alone := keep & (effect.sums(keep) == 1)).any():
                keep &= ~alone
                causes.add(effect.name)
    fitted = sum(np.count_nonzero(np.bincount(each.codes, keep)) - 1 for each in finest(effects))
    if before - int(fitted) < MIN_ROWS <= len(rows):
        names = " or ".join(each.name for each in effects)
        raise InputError(
            "too_few_rows",
            f"Nearly every row is alone in its level of {names}, or needed to fit one, and "
            f"{MIN_ROWS} more must show the effect. Remove that column, or use a coarser one.",
        )
    if not causes:
        return rows, []
    count, where = len(rows) - before, " or ".join(sorted(causes))
    message = f"Left out {counted(count, 'row')} alone in a level of {where}: they show no effect."
    return rows[keep], [notice("rows_alone", message, count=count)]


def nests(inner: Ints, outer: Ints) -> bool:
    """Whether each level of `inner` lies within one of `outer`."""
    home = np.zeros(inner.max() + 1, np.int64)
    home[inner] = outer
    return bool((home[inner] == outer).all())


def finest(effects: Sequence[FixedEffect]) -> list[FixedEffect]:
    """Without those that another one divides further, and so absorbs."""
    kept: list[FixedEffect] = []
    for effect in sorted(effects, key=lambda each: -each.levels):
        if not any(nests(other.codes, effect.codes) for other in kept):
            kept.append(effect)
    return kept
