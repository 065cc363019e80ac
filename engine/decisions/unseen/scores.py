"""Doubly robust scores for rows that no model has seen, from a design fitted on those rows."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from engine.core.arrays import Floats, Ints
from engine.core.errors import InputError, Notice
from engine.core.run import Run
from engine.core.sampling import Sampling
from engine.designs.choose import cross_fit
from engine.designs.design import Design
from engine.designs.fitter import Fitter
from engine.designs.sample.sample import Sample
from engine.evidence.judgeable import check_judgeable, supported_rows
from engine.table.feature import Feature

# About how many rows the nuisances learn from. With known probabilities the outcome model only
# lowers the noise; estimated ones must also keep the bias below the error of all the rows.
_TAUGHT_IF_KNOWN = 40_000
_TAUGHT = 120_000


@dataclass(frozen=True)
class Judged:
    # The sample's rows that can be judged. Everything below follows them.
    rows: Ints
    sampling: Sampling
    effects: Floats
    # The scores of the outcome under control; None without arms, and with an instrument.
    control: Floats | None
    warnings: list[Notice]


def fresh_design(sample: Sample, run: Run, columns: Sequence[Feature] = ()) -> Design:
    most = _TAUGHT if sample.propensity is None else _TAUGHT_IF_KNOWN
    return cross_fit(Fitter.of(sample, run, columns=columns, most_taught=most), run)


def fresh_scores(design: Design, pilot: Floats, level: float) -> Judged:
    if design.sample.instrument is not None and design.lacking.any(axis=1).all():
        raise InputError(
            "weak_instrument",
            "In these rows the instrument hardly moves the treatment, so they cannot judge a "
            "model. Use more rows.",
        )
    rows, notices = supported_rows(design.lacking, design.sample.weight)
    check_judgeable(len(rows), design.sample.rows)
    sampling = replace(design.sample.sampling, level=level, events=design.events()).take(rows)
    control, effects = design.control_scores(), design.effect_scores(pilot)[rows]
    return Judged(rows, sampling, effects, None if control is None else control[rows], notices)
