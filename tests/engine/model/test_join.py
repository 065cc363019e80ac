import numpy as np
import pytest

from engine.model.inputs import Binning
from engine.model.join import join
from engine.model.predictors import Affine, Blend, Columns, Link, Picked, Sum
from engine.model.terms import ABOVE, LINE, Factor, Terms

X = np.random.default_rng(0).normal(size=(70, 2))
BINNING = Binning.fit(X, np.zeros(2, np.int64))
INPUTS = BINNING(X)
SCALING = np.tile([[0.0], [1.0], [-9], [9]], 2)
BASES = [Terms.of([(Factor(k, LINE),), (Factor(1 - k, ABOVE, 0.3),)], SCALING) for k in (0, 1)]


def predictor(shape, values, depth, outputs):
    """`shape` draws the structure, and `values` the coefficients."""
    kind = shape.integers(6) if depth else 0

    def inner(outputs=outputs):
        return predictor(shape, values, depth - 1, outputs)

    if kind == 1:
        return Sum.of([inner(), inner()], values.normal(size=2))
    if kind == 2:
        return Link(inner(), "logistic")
    if kind == 3:
        return Blend((inner(), inner(), inner()))
    if kind == 4:
        return join([inner(1)] * outputs)
    if kind == 5:
        return join([inner(1) for _ in range(outputs)])
    return Affine.of(BASES[shape.integers(2)], values.normal(size=(2, outputs)), values.normal())


@pytest.mark.parametrize("seed", range(40))
def test_a_join_gives_its_parts_outputs_in_order(seed):
    values = np.random.default_rng(seed)
    shapes = [seed] * 3 if seed % 2 else [seed, seed + 1, seed]
    parts = [predictor(np.random.default_rng(shape), values, 3, 3) for shape in shapes]
    parts.append(parts[1])
    joined = join(parts)
    joined.check(BINNING.check())
    np.testing.assert_allclose(joined(INPUTS), np.hstack([each(INPUTS) for each in parts]))


def test_replicates_of_several_effects_expand_each_basis_once():
    values = np.random.default_rng(0)
    replicates = [join([Affine.of(b, values.normal(size=2)) for b in BASES]) for _ in range(40)]
    joined = join(replicates)
    assert isinstance(joined, Picked) and isinstance(joined.inner, Columns)
    assert [each.inner for each in joined.inner.parts] == BASES
