"""What a spec leaves to be decided from the rows: its cluster, and the labels to absorb."""

import numpy as np
import polars as pl

from engine.core.arrays import Ints
from engine.designs.sample.fixed_effects import FixedEffect, read_level
from engine.designs.sample.observations import usable_rows
from engine.spec.roles import MIN_CLUSTERS
from engine.spec.spec import ModelSpec
from engine.table.columns import column_type, tidy
from engine.table.learning import MAX_LABELS

# Learners have a term for this many labels of every column, and share MAX_LABELS beyond that.
_FEW_LABELS = 8
# In levels of fewer rows than this, each residual nearly mirrors the others.
_SMALL_LEVEL = 5
_ALONE_IN_ID = 0.9


def with_defaults(frame: pl.DataFrame, spec: ModelSpec) -> ModelSpec:
    """The choices are written into the spec, so that a stored model reads its rows as it did."""
    ids = frame[spec.id_column] if spec.id_column in frame.columns else None
    if ids is not None and not spec.clusters and not ids.has_nulls() and ids.n_unique() < len(ids):
        spec = spec.model_copy(update={"cluster": spec.id_column})
    labels = [
        name
        for name in spec.covariates
        if name in spec.categorical + spec.clusters or column_type(tidy(frame[name])) == "text"
    ]
    # Where the probabilities are known, no label can confound.
    open_labels = [] if spec.propensity else [n for n in labels if (n,) not in spec.absorbed]
    if not (open_labels or spec.absorbed) or not len(rows := usable_rows(frame, spec)[0]):
        return spec
    units = read_level(frame, rows, (spec.clusters[0],)).codes if spec.clusters else None
    added = []
    for name in open_labels:
        label = read_level(frame, rows, (name,))
        if not _learnable(label, units, len(labels)) and not _is_id(label, spec):
            added.append(name)
    spec = spec.model_copy(update={"fixed_effects": spec.fixed_effects + added})
    whole = [
        names for names in spec.absorbed if len(names) == 1 and not frame[names[0]].has_nulls()
    ]
    for label in () if spec.clusters else (read_level(frame, rows, names) for names in whole):
        sizes = np.bincount(label.codes)
        if len(sizes := sizes[sizes > 1]) >= MIN_CLUSTERS and sizes.mean() < _SMALL_LEVEL:
            return spec.model_copy(update={"cluster": label.columns[0]})
    return spec


def _learnable(label: FixedEffect, units: Ints | None, labels: int) -> bool:
    """Whether cross-fitted learners adjust for the label in full.

    Their error in L levels biases an effect by about L / n, which must stay under its standard
    error of 1 / √n, for n clusters or rows. And a level in few of those is missing from some folds.
    """
    spans = sizes = np.bincount(label.codes)
    count = len(label.codes) if units is None else int(units.max()) + 1
    if label.levels**2 > count or label.levels > max(_FEW_LABELS, MAX_LABELS // labels):
        return False
    if units is not None:
        spans = np.bincount(pl.Series(label.codes * count + units).unique().to_numpy() // count)
    return bool(sizes[spans < MIN_CLUSTERS].sum() <= np.sqrt(len(label.codes)) / 4)


def _is_id(label: FixedEffect, spec: ModelSpec) -> bool:
    """A feature that hardly ever repeats has no levels to adjust for. Absorbing it would only
    throw the rows away. A confounder is there for nothing else, so it gets no such pass."""
    return label.columns[0] in spec.features and bool(np.mean(label.sums() == 1) > _ALONE_IN_ID)
