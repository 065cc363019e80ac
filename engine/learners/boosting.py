"""Boosted trees and random forests from LightGBM, grown on the shared bins."""

import threading
from typing import Any

import lightgbm
import numpy as np
from scipy.special import logit

from engine.core.arrays import Bools, Floats, Ints
from engine.core.run import Run
from engine.learners.export import export
from engine.learners.task import Task, Tuned, predict
from engine.model.inputs import Inputs
from engine.model.predictors import Predictor, Sum, TreeSum
from engine.spec.learners import Boosting, RandomForest

# OpenMP's waiting threads starve other processes, so threads go to folds and replicates.
_FIXED = {"num_threads": 1, "verbose": -1, "force_col_wise": True, "deterministic": True}
_MAX_ROUNDS = 1000
_STEP = 5  # rounds between looks at the held-out loss
_PATIENCE = 3  # looks without a gain
_LUCK = 4.0
_THREAD = threading.local()


def tune(options: Boosting, task: Task, run: Run, base: Tuned | None = None) -> Tuned:
    """Boost from a constant, or from `base`. Predictors of a 0/1 target give log odds.

    The folds advance together and stop when their summed held-out loss no longer falls.
    """
    rows = len(task.used)
    settings = {
        "learning_rate": options.learning_rate or (0.1 if rows < 20_000 else 0.2),
        "num_leaves": options.leaves or (8 if rows < 20_000 else 16 if rows < 300_000 else 32),
        "min_data_in_leaf": options.min_leaf or int(np.clip(rows // 40, 3, max(20, rows // 2000))),
        "extra_trees": options.random_splits,
        "lambda_l2": 1.0,
        "seed": int(run.random("boosting").integers(2**31)),
    }
    starts = base.folds if base else [None] * task.fold_count

    def focused(fold: int | None) -> dict[str, Any]:
        if (focus := task.focus_of(fold)) is None:
            return settings
        allowed = np.flatnonzero(np.isin(task.inputs.source, focus)).tolist()
        return settings | {"interaction_constraints": [allowed]}

    folds = run.map(
        lambda fold: _Training(task, task.training(fold), focused(fold), starts[fold]),
        range(task.fold_count),
    )
    rounds = options.rounds or _stop_early(folds, task, run)

    def fit(rows: Bools | None = None, target: Floats | None = None) -> Predictor:
        start = base.fit(rows, target) if base else None
        if start and not rounds:
            return start
        return _Training(task.retargeted(target), task.among(rows), focused(None), start).after(
            rounds
        )

    return Tuned(run.map(lambda training: training.after(rounds), folds), fit)


def tune_forest(options: RandomForest, task: Task, run: Run) -> Tuned:
    """A regression forest. Its predictions of a 0/1 target are shares, not log odds."""
    plain = Task(task.inputs, task.target, task.weight, task.folds)
    columns = max(1, len(task.inputs.source))
    settings = {
        "boosting": "rf",
        "bagging_fraction": 0.5,
        "bagging_freq": 1,
        "feature_fraction_bynode": max(0.5, min(1.0, 4 / columns)),
        "seed": int(run.random("random forest").integers(2**31)),
    }

    def grow(problem: Task, rows: Ints, min_leaf: int, trees: int) -> Predictor:
        leaves = int(np.clip(len(rows) // (2 * min_leaf), 2, 1024))
        own = settings | {"min_data_in_leaf": min_leaf, "num_leaves": leaves}
        return _Training(problem, rows, own, None).after(trees)

    def error(min_leaf: int) -> float:
        pilot, held = grow(plain, task.training(0), min_leaf, 24), task.held_out(0)
        return plain.loss(predict(pilot, task.inputs, held)[:, 0], held)

    sizes = [size * max(1, len(task.used) // 20_000) for size in (100, 25, 5)]
    chosen = options.min_leaf or sizes[np.argmin(run.map(error, sizes))]

    def fit(rows: Bools | None = None, target: Floats | None = None) -> Predictor:
        return grow(plain.retargeted(target), task.among(rows), chosen, options.trees)

    return Tuned(run.map(lambda fold: fit(task.folds != fold), range(task.fold_count)), fit)


def _stop_early(folds: list["_Training"], task: Task, run: Run) -> int:
    losses = [sum(run.map(lambda k: folds[k].watch(task.held_out(k)), range(len(folds))))]
    best = 0
    while len(losses) - 1 - best < _PATIENCE and len(losses) * _STEP <= _MAX_ROUNDS:
        losses.append(sum(run.map(lambda training: training.advance(_STEP), folds)))
        # A gain must be worth its trees: a share of the loss, or of all that was gained so far.
        needed = min(2e-4 * losses[best], 0.005 * (losses[0] - losses[best]))
        if losses[-1] < losses[best] - needed:
            best = len(losses) - 1
    # The best of many looks gains a few rows' worth of loss on noise alone.
    return best * _STEP * (losses[0] - losses[best] > _LUCK * losses[0] / len(task.used))


def binned(inputs: Inputs) -> lightgbm.Dataset:
    """LightGBM's copy of the bins, made once. Each training takes a subset of it."""
    with inputs.shared.setdefault("lightgbm lock", threading.Lock()):
        if "lightgbm" not in inputs.shared:
            settings = _FIXED | {
                "max_bin": 63 if inputs.rows < 20_000 else 255,
                "min_data_in_bin": 1,
                "bin_construct_sample_cnt": 20_000,
                "feature_pre_filter": False,
                "use_missing": False,
            }
            inputs.shared["lightgbm"] = lightgbm.Dataset(
                inputs.bins,
                label=np.zeros(inputs.rows, np.float32),
                categorical_feature=np.flatnonzero(inputs.label_bins).tolist(),
                params=settings,
            ).construct()
        return inputs.shared["lightgbm"]


def _silence_thread() -> None:
    """LightGBM keeps its verbosity per thread. Setting it on a booster would reseed its draws."""
    if not hasattr(_THREAD, "silent"):
        _THREAD.silent = lightgbm.Dataset(np.zeros((1, 1)), params=_FIXED).construct()


class _Training:
    """One booster on some rows. A numeric target is standardised, so that units never matter."""

    def __init__(
        self, task: Task, rows: Ints, settings: dict[str, Any], start: Predictor | None
    ) -> None:
        self._task, self._start, self._rounds = task, start, 0
        weight = task.weight[rows]
        self._unit = weight.mean()
        self._bias = 0.0 if start else np.average(task.target[rows], weights=weight)
        if task.binary and not start:
            self._bias = logit(np.clip(self._bias, 0.5 / len(rows), 1 - 0.5 / len(rows)))
        offset = self._offset(rows)
        spread = np.sqrt(np.average((task.target[rows] - offset) ** 2, weights=weight))
        self._scale = 1.0 if task.binary or spread == 0 else float(spread)
        self._averaged = settings.get("boosting") == "rf"
        self._booster = None
        if len(rows) > 3 and len(task.inputs.source):
            goal = {"objective": "binary" if task.binary else "l2", "boost_from_average": False}
            self._booster = lightgbm.Booster(_FIXED | goal | settings, self._subset(rows, offset))
        self._watched = 0.0

    def _offset(self, rows: Ints) -> Floats:
        if self._start:
            return predict(self._start, self._task.inputs, rows)[:, 0]
        return np.full(len(rows), self._bias)

    def _subset(self, rows: Ints, offset: Floats) -> lightgbm.Dataset:
        task = self._task
        data = binned(task.inputs).subset([])
        # `subset` would sort the rows, which already ascend, into a list while it holds the GIL.
        data.used_indices = rows.astype(np.int32)  # type: ignore[assignment]
        data.construct().set_weight(task.weight[rows] / self._unit)
        if task.binary:
            return data.set_label(task.target[rows]).set_init_score(offset)
        return data.set_label((task.target[rows] - offset) / self._scale)

    def watch(self, rows: Ints) -> float:
        """Start to follow the loss on these rows, and return it."""
        if self._booster and len(rows):
            self._booster.add_valid(self._subset(rows, self._offset(rows)), "held out")
            self._watched = self._task.weight[rows].sum() * self._scale**2
        return self.advance(0)

    def advance(self, rounds: int) -> float:
        """Add trees, and return the loss on the watched rows."""
        if not self._booster:
            return 0.0
        if rounds > 0:
            _silence_thread()
        for _ in range(rounds):
            self._booster.update()
        self._rounds += max(rounds, 0)
        return self._watched and self._watched * self._booster.eval_valid()[0][2]

    def after(self, rounds: int) -> Predictor:
        """The predictor with this many trees."""
        if self._start and not rounds:
            return self._start
        self.advance(rounds - self._rounds)
        grown = self._booster.current_iteration() if self._booster else 0
        scale = self._scale / (max(grown, 1) if self._averaged else 1)
        trees: TreeSum = export(self._booster, min(rounds, grown), scale, self._bias)
        return Sum.of([self._start, trees], [1, 1]) if self._start else trees
