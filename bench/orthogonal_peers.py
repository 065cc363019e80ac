"""What the orthogonal forest is compared with, on a `Confounded` draw."""

import math
import time
from dataclasses import dataclass

import joblib
import numpy as np

from bench.peers import CACHE

_kept = joblib.Memory(CACHE, verbose=0).cache


def paper_settings(draw):
    """The forest's settings in Oprescu, Syrgkanis and Wu (2019), under this project's names."""
    rows, width = draw.confounders.shape
    share = (rows / math.log(width)) ** 0.88 / rows
    penalty = math.sqrt(math.log(width) / (10 * share * rows))
    return {"trees": 100, "min_leaf": 5, "max_depth": 20, "subsample": share, "penalty": penalty}


@dataclass
class Timed:
    estimate: np.ndarray
    fit_seconds: float
    row_seconds: float  # with an interval


@_kept
def econml_forest(features, confounders, treatment, outcome, new_features, settings):
    """EconML's DMLOrthoForest on one thread. Times are CPU seconds. Kept on disk: it is slow."""
    from econml.orf import DMLOrthoForest
    from econml.sklearn_extensions.linear_model import WeightedLasso
    from sklearn.linear_model import Lasso

    penalty = settings["penalty"]
    model = DMLOrthoForest(
        n_trees=settings["trees"],
        min_leaf_size=settings["min_leaf"],
        max_depth=settings["max_depth"],
        subsample_ratio=settings["subsample"],
        lambda_reg=penalty,
        model_T=Lasso(alpha=penalty),
        model_Y=Lasso(alpha=penalty),
        model_T_final=WeightedLasso(alpha=penalty),
        model_Y_final=WeightedLasso(alpha=penalty),
        n_jobs=1,
        verbose=0,
        random_state=1,
    )
    start = time.process_time()
    model.fit(outcome, treatment, X=features, W=confounders)
    fitted = time.process_time()
    lower, upper = model.const_marginal_effect_interval(new_features)
    each = (time.process_time() - fitted) / len(new_features)
    return np.ravel(lower + upper) / 2, fitted - start, each


def econml(draw, fresh=False):
    data = draw.features, draw.confounders, draw.treatment, draw.outcome, draw.new_features
    arguments = *data, paper_settings(draw)
    return Timed(*(econml_forest.call(*arguments)[0] if fresh else econml_forest(*arguments)))
