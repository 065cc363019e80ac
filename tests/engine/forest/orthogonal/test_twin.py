"""`local: "query"` and the node rule against plain NumPy and scikit-learn.

The twin takes from the model only the trees' shapes, the design, and each half's starting fit with
its penalties. Kernels, local lassos, scores and solutions are its own.
"""

import numpy as np
import pytest
from scipy.special import expit, softmax
from sklearn.linear_model import Lasso

from engine.core.run import Run
from engine.fit import fit
from engine.forest.orthogonal.forests import Forests
from engine.forest.orthogonal.halves import halve
from engine.forest.orthogonal.sampling import fillings, sides
from engine.forest.orthogonal.targets import pose
from engine.model.orthogonal import local
from engine.model.trees import unpack
from engine.spec.options import OrthogonalForest
from engine.spec.spec import ModelSpec
from tests.simulations import poster

POINTS = np.array([[0.1], [0.45], [0.8]])


def fitted(draw, change=lambda frame, rng: frame, spec=None, **options):
    rng = np.random.default_rng(0)
    frame = change(draw.frame().with_columns(w=rng.uniform(0.5, 2, len(draw.outcome))), rng)
    options = {"trees": 12, "min_leaf": 10, "local": "query", "folds": 2} | options
    more = {"weight": "w", "bootstrap": {"replicates": 0}, **(spec or {})}
    return fit(frame, ModelSpec.model_validate(draw.spec(**options) | more))


def kernels(found, point):
    """(2, rows): per forest, the mean over trees of 1{honest row in the leaf} / leaf size."""
    model, sample = found.model, found.prepared.sample
    pair = model.predictor.pair
    count = len(pair.trees.roots) // 2
    leaves = pair.trees.find(model.binning(np.vstack([sample.features, point])).bins)
    weights = np.zeros((2, sample.rows))
    for tree, rows in enumerate(fillings(sample, (pair.bags, count // pair.bags), 0.5, Run())):
        beside = rows[leaves[tree, rows] == leaves[tree, -1]]
        weights[tree // count, beside] += 1 / max(len(beside), 1) / count
    return weights * sample.weight


def corrected(design, target, offset, weight, noise, logistic, fixed=0.0):
    """Linear predictors of all rows. A logistic lasso is a series of weighted least squares."""
    used = (weight > 0) & ~np.isnan(target)
    share = weight[used] / weight[used].sum()
    scaled = design / np.maximum(fixed, noise * np.linalg.norm(share))
    linear = offset.astype(float)
    for _ in range(8 if logistic else 1):
        mean = expit(linear) if logistic else linear
        slope = mean * (1 - mean) if logistic else np.ones(len(mean))
        working, rows = (linear - offset + (target - mean) / slope)[used], share * slope[used]
        peer = Lasso(1 / rows.sum(), fit_intercept=False, tol=1e-9, max_iter=20_000)
        linear = offset + peer.fit(scaled[used], working, sample_weight=rows).predict(scaled)
    return linear


def local_predictions(found, point):
    """Each row's weight in the second stage, and its targets' predictions by the other half."""
    fits, weights = found.model.predictor.fits, kernels(found, point)
    linear = np.zeros(fits.observed.shape)
    for half, target in np.ndindex(2, linear.shape[1]):
        data = fits.design.astype(float), fits.observed[:, target], fits.start[half, :, target]
        penalty = fits.noise[half, target], fits.logistic[target], fits.fixed[target]
        linear[weights[1 - half] > 0, target] = corrected(*data, weights[half], *penalty)[
            weights[1 - half] > 0
        ]
    return weights.sum(axis=0), linear


def slopes(found, point):
    sample, fits = found.prepared.sample, found.model.predictor.fits
    weight, linear = local_predictions(found, point)
    raw = np.c_[sample.treatment, sample.outcome]
    units = np.sqrt(np.diag(np.cov(raw.T, aweights=sample.weight, ddof=0)))
    residual = fits.observed - np.where(fits.logistic, expit(linear), linear)
    residual[:, : len(units)] *= np.where(fits.logistic[: len(units)], 1, units)
    right = np.c_[residual[:, : sample.effects], np.ones(sample.rows)]
    left = right if sample.instrument is None else np.c_[residual[:, -1], np.ones(sample.rows)]
    left = left.T * weight
    return np.linalg.solve(left @ right, left @ residual[:, sample.effects])[:-1]


def mean_scores(found, point):
    """(blocks, arms): the kernel's mean doubly robust score of the outcome, then each threshold."""
    sample, fits = found.prepared.sample, found.model.predictor.fits
    weight, linear = local_predictions(found, point)
    chance = softmax(np.c_[np.zeros(sample.rows), linear[:, : sample.effects]], axis=1)
    shares = np.bincount(sample.arm, sample.weight) / sample.rows
    shape = sample.rows, -1, len(shares)
    expected = np.where(fits.logistic, expit(linear), linear)[:, sample.effects :].reshape(shape)
    surprise = np.nan_to_num(fits.observed[:, sample.effects :].reshape(shape) - expected)
    scores = expected + surprise / np.maximum(chance, 0.02 * shares)[:, None]
    return np.average(scores, axis=0, weights=weight)


def arm_effects(found, point):
    sample, means = found.prepared.sample, mean_scores(found, point)[0]
    return (means[1:] - means[0]) * np.sqrt(np.cov(sample.outcome, aweights=sample.weight, ddof=0))


def quantile_effects(found, point):
    curves = np.sort(mean_scores(found, point)[1:].clip(0, 1), axis=0).T
    grid = found.model.predictor.pair.reader.grid
    control, treated = (np.interp(poster.LEVELS, [0, *curves[k], 1], grid[k]) for k in (0, 1))
    return treated - control


def second_treatment(frame, rng):
    other = frame["c1"] + 0.3 * frame["t"] + rng.normal(size=len(frame))
    return frame.with_columns(u=other, y=frame["y"] - other * frame["x"])


def third_arm(frame, rng):
    return frame.with_columns(t=frame["t"] * rng.integers(1, 3, len(frame)))


SMALL = {"seed": 1, "rows": 900, "width": 8, "support": 3}
THREE = {"treatment": {"column": "t", "kind": "discrete"}}
CASES = {
    "continuous": (lambda: fitted(poster.poster(**SMALL | {"width": 120})), slopes),
    "given penalty": (lambda: fitted(poster.poster(**SMALL), penalty=0.05), slopes),
    "two treatments": (
        lambda: fitted(poster.poster(**SMALL), second_treatment, {"treatment": ["t", "u"]}),
        slopes,
    ),
    "instrument": (lambda: fitted(poster.instrument(**SMALL)), slopes),
    "0/1 instrument": (lambda: fitted(poster.instrument(**SMALL, binary=True)), slopes),
    "three arms": (lambda: fitted(poster.arms(**SMALL), third_arm, THREE), arm_effects),
    "quantiles": (lambda: fitted(poster.quantiles(**SMALL | {"width": 3})), quantile_effects),
}


@pytest.mark.parametrize("case", CASES)
def test_query_matches_the_twin(case, monkeypatch):
    make, twin = CASES[case]
    found, points = make(), POINTS[1:2] if case == "quantiles" else POINTS
    expected = np.array([twin(found, point) for point in points]).T
    assert found.model.predict(points).estimate == pytest.approx(expected, abs=0.01)
    monkeypatch.setattr(local, "PRECISION", 1e-4)
    assert found.model.predict(points).estimate == pytest.approx(expected, abs=2e-4)


def test_a_node_splits_on_the_moment_of_its_own_lassos_residuals():

    design = fitted(poster.poster(2, 4000, 20, 15)).design
    problem, options = pose(design, None), OrthogonalForest(max_depth=2)
    forests = Forests(problem, halve(problem, Run()), design.fitter.features, options)
    half, fits, bins = forests.halves[0], forests.nursery.fits, design.fitter.features.bins[:, 0]
    design, trees = problem.design[:, half.kept].astype(float), forests.grow(20, (8, 1), Run()).bags

    def gains(rows, linear):
        """Of each threshold as a share of the best, and the corrected predictors."""
        weight = np.where(np.isin(np.arange(len(bins)), rows), fits.weight, 0)
        each = zip(fits.observed.T, linear.T, fits.noise[0][:, half.kept], strict=True)
        linear = np.array(
            [corrected(design, y, at, weight, noise, False) for y, at, noise in each]
        ).T
        residual = (fits.observed - linear)[rows]
        t, y = (residual - np.average(residual, axis=0, weights=weight[rows])).T
        pseudo = (
            weight[rows]
            * t
            * (
                y
                - t
                * np.average(t * y, weights=weight[rows])
                / np.average(t * t, weights=weight[rows])
            )
        )
        left, high = bins[rows] <= np.arange(256)[:, None], forests.nursery.high[rows, 0] == 1
        counts = [(side & kind).sum(axis=1) for side in (left, ~left) for kind in (high, ~high)]
        gain = (left @ pseudo) ** 2 / (left.sum(axis=1) * (~left).sum(axis=1)).clip(1)
        gain[np.min(counts, axis=0) < 20] = 0
        return gain / gain.max(), linear

    shares = []
    for index, tree in enumerate(trees[:8]):
        rows = half.side.bag(1, 0.5, Run().random("bag", index))[1][0][0]
        ahead, _, cut, _ = unpack(tree.nodes)
        root, linear = gains(rows, half.start)
        shares.append(root[cut[0]])
        for node, side in ((1, bins[rows] <= cut[0]), (2, bins[rows] > cut[0])):
            if ahead[node]:
                shares.append(gains(rows[side], linear)[0][cut[node]])
    assert len(shares) > 12 and min(shares) > 0.97


def test_the_halves_are_disjoint_and_the_stored_leaves_are_the_replayed_ones():
    found = fitted(poster.arms(**SMALL))
    predictor, sample = found.model.predictor, found.prepared.sample
    leaves = predictor.pair.trees.find(found.model.binning(POINTS[:1]).bins).reshape(2, -1)
    halves, replayed = sides(sample, Run()), kernels(found, POINTS[0])
    assert sorted([*halves[0].rows, *halves[1].rows]) == list(range(sample.rows))
    for half, own, expected in zip(halves, leaves, replayed, strict=True):
        rows, weight = predictor.members.kernel(own, sample.rows)
        assert np.isin(rows, half.rows).all() and list(rows) == list(np.flatnonzero(expected))
        assert weight * sample.weight[rows] == pytest.approx(expected[rows])
