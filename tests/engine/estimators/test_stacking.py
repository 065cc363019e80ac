import numpy as np
import pytest

from engine.core.resample import Units
from engine.estimators.steps.stacking import stack
from engine.learners.task import Task


def stacked(mix, trusted=None, seed=0):
    rng = np.random.default_rng(seed)
    candidates = rng.normal(size=(5000, 3)) * (1 if any(mix) else 0.01)
    target = candidates @ mix + rng.normal(size=5000)
    task = Task(None, target, np.ones(5000), np.arange(5000) % 5)
    return stack(candidates, task, trusted, rng), candidates, target


@pytest.mark.parametrize("trusted", [None, np.array([0, 0, 1.0])])
def test_the_weights_find_the_mix_that_made_the_target(trusted):
    (weights, losses, _), candidates, target = stacked([0.7, 0.3, 0], trusted)
    assert np.allclose(weights, [0.7, 0.3, 0], atol=0.04)
    assert weights[2] == 0
    assert np.allclose(losses, np.mean((candidates - target[:, None]) ** 2, axis=0))


def test_without_evidence_the_trusted_blend_stays():
    assert stacked([0, 0, 0], np.array([0, 0.5, 0.5]))[0].weights[0] < 0.1


def test_a_fold_does_not_choose_its_own_weights():
    found = [stacked([0, 0, 0], seed=seed) for seed in range(60)]
    leads = [own.out_of_fold @ target / np.linalg.norm(own.out_of_fold) for own, _, target in found]
    assert abs(np.mean(leads)) < 3 * np.std(leads) / 60**0.5


def test_folds_keep_clusters_whole_and_spread_a_rare_arm():
    rng = np.random.default_rng(0)
    cluster = rng.permutation(np.repeat(np.arange(100), 7))
    arm = (cluster < 5).astype(int)
    folds = Units(cluster, arm).folds(5, rng)
    assert all(np.ptp(folds[cluster == each]) == 0 for each in range(100))
    assert set(folds[arm == 1]) == set(range(5))
