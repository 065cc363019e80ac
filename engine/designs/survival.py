"""A censored time to event, turned into an outcome that any design can take.

Time is cut into cells. With h a row's hazard in a cell, y what an event there is worth, Q the value
expected from that cell on, and G the chance of still being followed there, the score is

    Q₀ + Σ over the cells in which the row is at risk of (event − h) (y − Q next) / G.

Its mean given the covariates and the treatment is that of the uncensored outcome if either the
hazards or G are right (Rubin and van der Laan 2007; Cui et al. 2023). Without censoring it is that
outcome itself.
"""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from engine.core.arrays import Bools, Floats, Ints
from engine.core.errors import InputError
from engine.core.kernel import kernel
from engine.core.resample import some_rows
from engine.designs.fitter import Fitter
from engine.designs.hazard import Hazard, fit_hazard
from engine.designs.sample.sample import Censoring, FollowUp, Sample
from engine.designs.support import TOLERATED

# Rounding the end of follow-up to a cell leaves a bias of about one over their number, squared.
_CELLS = 100
# By its own chance of being followed, no row stands for more than ten.
_LEAST_FOLLOWED = 0.1
_LEAST_AT_RISK = 10
_DRAWN_ROWS = 20_000


class _Cells(NamedTuple):
    ends: Floats
    # Per row: the cells in which it is at risk, and whether its event came in the last of them.
    entered: Ints
    event: Bools


def uncensored(fitter: Fitter) -> Fitter:
    sample, censoring = fitter.sample, fitter.sample.censoring
    if censoring is None or censoring.follow_up:
        return fitter
    cells, horizon = _cut(sample.outcome, censoring), censoring.horizon
    if not cells.event.any():
        message = f"No row has the event by the horizon {horizon:g}, so no effect can be measured."
        raise InputError("no_events", message)
    values = np.where(censoring.survival, ~cells.event, np.minimum(sample.outcome, horizon))
    lost, short = ~cells.event & (cells.entered < len(cells.ends)), 0.0
    rows = some_rows(np.arange(sample.rows), _DRAWN_ROWS, fitter.run.random("lasting"))
    lasting = (cells.entered - cells.event)[rows, None] > np.arange(len(cells.ends))
    if lost.any():
        values, short, events = _scores(
            fitter, cells, values, lost, 1 if censoring.survival else horizon
        )
        hazards = events.baseline[sample.strata[rows]] * events.ratio[rows][:, events.span]
        lasting = (1 - hazards.clip(max=1)).cumprod(axis=1)
    found = FollowUp(
        int(cells.event.sum()), int(lost.sum()), short, rows, cells.ends, lasting.astype(float)
    )
    return replace(
        fitter,
        sample=replace(sample, outcome=values, censoring=censoring._replace(follow_up=found)),
    )


def _cut(time: Floats, censoring: Censoring) -> _Cells:
    """A row whose follow-up ends at a time has survived that time, as in Kaplan and Meier's."""
    early = time[time < censoring.horizon]
    ends = np.unique(early)
    if len(ends) > _CELLS:
        ends = np.unique(np.quantile(early, np.arange(1, _CELLS) / _CELLS, method="lower"))
    ends = np.append(ends, censoring.horizon)
    event = censoring.ended & (time <= censoring.horizon)
    nearest = np.searchsorted((np.r_[0, ends[:-1]] + ends) / 2, time, "right")
    return _Cells(ends, np.where(event, np.searchsorted(ends, time) + 1, nearest), event)


def _scores(
    fitter: Fitter, cells: _Cells, values: Floats, lost: Bools, lasting: float
) -> tuple[Floats, float, Hazard]:
    """`lasting` is what reaching the horizon is worth.

    Also gives the share of rows that had next to no chance of being followed that long, and the
    event's hazard.
    """
    sample, size = fitter.sample, len(cells.ends)
    # A row can be lost before each cell that it lives to enter.
    events, losses = fitter.run.each(
        lambda: fit_hazard(fitter, cells.entered, cells.event, size),
        lambda: fit_hazard(fitter, cells.entered + lost, lost, size),
    )
    place = cells.entered[cells.event] - 1
    worth = np.bincount(place, values[cells.event], size) / np.bincount(place, None, size).clip(1)
    worth = np.append(worth, lasting)
    rows = sample.strata, sample.weight, cells.entered, cells.event, values
    reach = np.ones(events.baseline.shape)
    wanted, reached, alive = _walk(events, losses, rows, worth, reach)[2]
    _check_horizon(sample, cells, alive)
    # Where G was raised, or rows of a kind are never followed, the others at risk stand in. An
    # error in the hazards then still cancels, and the scores carry the noise of that part.
    reach = np.divide(wanted, reached, out=np.zeros(reach.shape), where=reached != 0)
    scores, followed, _ = _walk(events, losses, rows, worth, reach)
    return scores, float(sample.sampling.share @ (followed < _LEAST_FOLLOWED)), events


@kernel
def _walk(
    events: Hazard,
    losses: Hazard,
    rows: tuple[Ints, Floats, Ints, Bools, Floats],
    worth: Floats,
    reach: Floats,
) -> tuple[Floats, Floats, Floats]:
    """The scores, each row's last G, and three sums by stratum and cell.

    Those are how far the cell's hazard moves the expected outcome, how far the rows at risk
    correct it, and the weight that is expected to be alive.
    """
    strata, weight, count, event, values = rows
    size = len(worth) - 1
    scores, last = np.empty(len(count)), np.empty(len(count))
    sums, hazard, ahead = np.zeros((3, len(reach), size)), np.empty(size), worth.copy()
    for row in range(len(count)):
        own = strata[row]
        for j in range(size - 1, -1, -1):
            hazard[j] = min(events.baseline[own, j] * events.ratio[row, events.span[j]], 1.0)
            ahead[j] = ahead[j + 1] + hazard[j] * (worth[j] - ahead[j + 1])
        score, alive, followed = ahead[0], weight[row], 1.0
        for j in range(size):
            followed *= 1 - min(losses.baseline[own, j] * losses.ratio[row, losses.span[j]], 1.0)
            loss = worth[j] - ahead[j + 1]
            sums[0, own, j] += alive * hazard[j] * loss
            sums[2, own, j] += alive
            alive *= 1 - hazard[j]
            if j < count[row]:
                stands = 1 / max(followed, _LEAST_FOLLOWED)
                sums[1, own, j] += weight[row] * stands * hazard[j] * loss
                seen = values[row] - ahead[j + 1] if event[row] and j == count[row] - 1 else 0.0
                score += reach[own, j] * stands * (seen - hazard[j] * loss)
        scores[row], last[row] = score, followed
    return scores, last, sums


def _check_horizon(sample: Sample, cells: _Cells, alive: Floats) -> None:
    """Refuse one that many rows of an arm live to see, while hardly any is followed that long."""
    for stratum in np.unique(sample.strata):
        own = sample.strata == stratum
        at_risk = (
            own.sum() - np.bincount(cells.entered[own], None, len(cells.ends) + 1).cumsum()[:-1]
        )
        share = alive[stratum] / alive[stratum, 0]
        blind = (at_risk < np.minimum(_LEAST_AT_RISK, _LEAST_FOLLOWED * share * own.sum())) & (
            share > TOLERATED
        )
        if blind.any():
            longest = np.r_[0, cells.ends][blind.argmax()]
            raise InputError(
                "horizon_too_long",
                f"Hardly any row of an arm is followed past {longest:g}, while "
                f"{share[blind.argmax()]:.0%} have not had the event by then. Lower `horizon` "
                f"from {cells.ends[-1]:g} to that or less.",
                longest=float(longest),
            )
