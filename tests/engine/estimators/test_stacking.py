import numpy as np

from engine.core.resample import Units
from engine.estimators.steps.stacking import stack_weights
from engine.learners.task import Task


def test_the_weights_find_the_mix_that_made_the_target():
    rng = np.random.default_rng(0)
    candidates = rng.normal(size=(5000, 3))
    target = candidates @ [0.7, 0.3, 0] + rng.normal(size=5000)
    task = Task(None, target, np.ones(5000), np.zeros(5000, int))
    weights, losses = stack_weights(candidates, task, Units(np.arange(5000), task.folds), rng)
    assert np.allclose(weights, [0.7, 0.3, 0], atol=0.04)
    assert weights[2] == 0
    assert np.allclose(losses, np.mean((candidates - target[:, None]) ** 2, axis=0))


def test_folds_keep_clusters_whole_and_spread_a_rare_arm():
    rng = np.random.default_rng(0)
    cluster = rng.permutation(np.repeat(np.arange(100), 7))
    arm = (cluster < 5).astype(int)
    folds = Units(cluster, arm).folds(5, rng)
    assert all(np.ptp(folds[cluster == each]) == 0 for each in range(100))
    assert set(folds[arm == 1]) == set(range(5))
