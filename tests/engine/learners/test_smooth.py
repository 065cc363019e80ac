"""The Bayesian smooth model against exact enumeration and known truth."""

import itertools

import numpy as np
from scipy.special import expit
from scipy.stats import norm

from engine.core.run import Run
from engine.learners import gibbs, smooth
from engine.learners.task import Task
from engine.model.inputs import Binning


def test_the_sampler_matches_the_posterior_by_enumeration():
    # Two uncorrelated terms of different kinds, so weak that the noise is all but known.
    rows, slopes = 4**6 - 1.0, np.array([0.045, 0.01])
    one, two = np.ones(2), np.arange(2)
    problem = gibbs.Regression(np.eye(2), slopes, one, np.arange(3), two, one, rows, one)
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
    for clusters in (None, cluster):
        task = task_of(x, target, folds=cluster % 5, clusters=clusters)
        spreads.append(smooth.posterior(task, Run()).mean(task.inputs).std())
    assert spreads[1] < 0.25 < 0.6 < spreads[0]


def test_it_stays_calm_on_rows_beyond_those_it_learnt_from():
    for seed, side in itertools.product(range(3), (-1, 1)):
        rng = np.random.default_rng(seed)
        x = rng.normal(size=(600, 5))
        target = np.maximum(x[:, :3].sum(axis=1), 0) + rng.normal(size=600)
        task = task_of(x, target, (side * (x[:, 0] + x[:, 1]) > 0).astype(float))
        assert np.abs(smooth.posterior(task, Run()).mean(task.inputs)).max() < 2 * target.max()


def test_a_folds_fit_ignores_what_only_its_own_rows_show():
    rng = np.random.default_rng(0)
    x, noise = rng.uniform(-1, 1, (3000, 6)), rng.normal(size=3000)
    own = np.arange(3000) % 5 == 0
    secret = 3 * x[:, 1] * x[:, 2] + 2 * np.cos(5 * x[:, 3]) + 3 * (x[:, 4] > 0.3) * (x[:, 5] > 0)
    tasks = [task_of(x, x[:, 0] + noise + size * own * secret, sparse=True) for size in (0, 1)]
    (plain, _), (blind, seeing) = (
        [fit(task.inputs)[:, 0] for fit in smooth.tune(task, Run()).folds[:2]] for task in tasks
    )
    assert np.std(blind - plain) < 0.01 < 0.2 < np.std(seeing - plain)


def test_an_effect_made_of_a_step_and_a_box_is_found_with_few_terms():
    rng = np.random.default_rng(0)
    x = rng.uniform(-1, 1, (4000, 8))
    truth = 1.0 * (x[:, 0] > 0.2) - 1.0 * (x[:, 1] < -0.4) * (x[:, 2] > 0)
    target = truth + rng.normal(size=4000)
    curves, rules = (
        np.std(smooth.posterior(task, Run()).mean(task.inputs)[:, 0] - truth)
        for task in (task_of(x, target, sparse=sparse) for sparse in (False, True))
    )
    assert rules < 0.08 < 0.15 < curves


def test_one_event_among_a_flags_few_rows_is_no_finding():
    rng = np.random.default_rng(0)
    x = np.c_[rng.normal(size=20_000), np.arange(20_000) < 12]
    events = 1.0 * (rng.random(20_000) < 0.002)
    events[0] = 1
    task = task_of(x, events)
    assert smooth.posterior(task, Run()).mean(task.inputs)[:12].max() < 0.01


def test_the_log_odds_of_a_rare_event_are_found_without_overshooting():
    rng = np.random.default_rng(0)
    x = rng.normal(size=(40_000, 4))
    odds = -6 + 2.5 * (np.abs(x[:, 0]) - 0.8)
    task = task_of(x, 1.0 * (rng.random(40_000) < expit(odds)), binary=True)
    found = smooth.tune(task, Run()).out_of_fold(task.inputs, task.folds, Run())[:, 0]
    assert np.average((found - odds) ** 2, weights=expit(odds)) < 0.3**2
