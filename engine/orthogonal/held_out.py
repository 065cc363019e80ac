"""Each training row's effects from the bags that never saw it, and what the row says of them."""

import numpy as np

from engine.arrays import Array, Floats, Ints
from engine.forest.bags import Bag, out_of_bag_means
from engine.inference.scores import Signal
from engine.model.inputs import Inputs
from engine.orthogonal.predict import LinearEffects, Reader, block_rows
from engine.run import Run

_BLOCK = 8192


def held_out(
    bags: list[Bag],
    reader: Reader,
    inputs: Inputs,
    values: Array,
    run: Run,
) -> tuple[Floats, Signal]:
    """The effects, and a signal whose mean is the true effect.

    The signal is one Newton step: the effect plus the influence of the row's own moments.
    """
    column = reader.weight_column

    def block(rows: Ints) -> Floats:
        mean = out_of_bag_means(bags, inputs, rows)
        effects, influence, _ = reader.solve(mean)
        surprise = values[rows] / values[rows, column, None] * mean[:, column, None] - mean
        step = np.einsum("rec,rc->re", influence, surprise)
        weight = np.repeat(values[rows, column, None], reader.effects, axis=1).astype(float)
        if isinstance(reader, LinearEffects):
            # Where the treatment or the instrument hardly moves, a step is long and says little.
            strength = mean[:, reader.layout.diagonal()[: reader.effects]]
            weight *= (strength / mean[:, column, None].clip(1e-12)) ** 2
        return np.stack([effects, effects + step, weight])

    size = block_rows(reader, values.shape[1], _BLOCK)
    blocks = np.split(np.arange(inputs.rows), range(size, inputs.rows, size))
    effects, target, weight = np.concatenate(run.map(block, blocks), axis=1)
    usable = np.isfinite(target)
    # A row that the bags cannot judge gets the effects of all rows together.
    overall = reader.solve(values.mean(axis=0, dtype=float)[None])[0]
    effects = np.where(np.isfinite(effects), effects, np.nan_to_num(overall))
    return effects, Signal(np.where(usable, target, effects), np.where(usable, weight, 0.0))
