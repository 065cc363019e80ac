"""Doubly robust scores for rows that no model has seen, from a design fitted on those rows."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from engine.core.arrays import Ints
from engine.core.errors import InputError, Notice
from engine.core.run import Run
from engine.decisions.economics import Stakes
from engine.decisions.value import Payoffs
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


def fresh_designs(
    samples: Sequence[Sample], run: Run, columns: Sequence[Feature] = ()
) -> list[Design]:
    """One for each outcome's sample."""
    most = _TAUGHT if samples[0].propensity is None else _TAUGHT_IF_KNOWN
    fitter = Fitter.of(samples[0], run, columns=columns, most_taught=most)
    return run.map(lambda sample: cross_fit(replace(fitter, sample=sample), run), samples)


def judged_rows(designs: Sequence[Design]) -> tuple[Ints, list[Notice]]:
    sample, lacking = designs[0].sample, np.hstack([design.lacking for design in designs])
    if sample.instrument is not None and lacking.any(axis=1).all():
        raise InputError(
            "weak_instrument",
            "In these rows the instrument hardly moves the treatment, so they cannot judge a "
            "model. Use more rows.",
        )
    rows, notices = supported_rows(lacking, sample.weight)
    check_judgeable(len(rows), sample.rows)
    return rows, notices


def fresh_payoffs(stakes: Stakes, designs: Sequence[Design], rows: Ints, level: float) -> Payoffs:
    scores = [next(design.estimands())[1].choices for design in designs]
    return Payoffs.of(stakes, scores, replace(designs[0].sample.sampling, level=level)).take(rows)
