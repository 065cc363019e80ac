"""The Bayesian smooth model against exact enumeration and known truth."""

import itertools

import numpy as np
from scipy.stats import norm

from engine.core.run import Run
from engine.learners import gibbs, smooth
from engine.learners.task import Task
from engine.model.inputs import Binning


def test_the_sampler_matches_the_posterior_by_enumeration():
    # Two uncorrelated terms of different kinds, so weak that the noise is all but known.
    rows, slopes = 4**6 - 1.0, np.array([0.045, 0.01])
    one, two = np.ones(2), np.arange(2)
    problem = gibbs.Regression(np.eye(2), slopes, one, np.arange(3), two, one, rows)
    sizes = np.r_[0, 4.0 ** -np.arange(6)]
    prior = np.r_[1, np.full(6, 1 / 6)]
    odds = prior * norm.pdf(slopes[:, None], scale=np.sqrt(sizes + 1 / rows))
    odds /= odds.sum(axis=1, keepdims=True)
    mean, _, present = gibbs.sample(problem, 0, gibbs.SWEEPS)
    assert np.allclose(present, 1 - odds[:, 0], atol=0.01)
    assert np.allclose(mean, slopes * (odds @ (sizes / (sizes + 1 / rows))), rtol=0.02)


def task_of(x, target, weight=None, **more):
    inputs = Binning.fit(x, np.zeros(x.shape[1], int))(x)
    weight = np.ones(len(x)) if weight is None else weight
    return Task(inputs, target, weight, more.pop("folds", np.arange(len(x)) % 5), **more)


def test_it_finds_a_curve_and_a_pure_interaction_among_noise():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (3000, 12))
    truth = np.sin(3 * x[:, 0]) + 1.5 * x[:, 4] * x[:, 7]
    task = task_of(x, truth + rng.normal(size=3000))
    found = smooth.posterior(task, Run())
    error = found.mean(task.inputs)[:, 0] - truth
    assert set(np.flatnonzero(found.relevance > 0.9)) == {0, 4, 7}
    assert error.std() < 0.12
    assert 0.5 < np.mean(error**2) / np.mean(np.sum(found.spread(task.inputs) ** 2, axis=1)) < 2


def test_noise_shared_by_a_cluster_is_not_taken_for_a_curve():
    rng = np.random.default_rng(0)
    cluster = np.repeat(np.arange(60), 50)
    x = rng.normal(size=(60, 4))[cluster]
    target = rng.normal(size=60)[cluster] + rng.normal(size=3000)
    spreads = []
    for clustered in (False, True):
        task = task_of(x, target, folds=cluster % 5, clustered=clustered)
        spreads.append(smooth.posterior(task, Run()).mean(task.inputs).std())
    assert spreads[1] < 0.25 < 0.6 < spreads[0]


def test_it_stays_calm_on_rows_beyond_those_it_learnt_from():
    for seed, side in itertools.product(range(3), (-1, 1)):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(600, 5))
        target = np.maximum(x[:, :3].sum(axis=1), 0) + rng.normal(size=600)
        task = task_of(x, target, (side * (x[:, 0] + x[:, 1]) > 0).astype(float))
        assert np.abs(smooth.posterior(task, Run()).mean(task.inputs)).max() < 2 * target.max()
