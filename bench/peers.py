"""The peers' answers on a draw, kept on disk because they take minutes."""

import functools
import subprocess
import tempfile
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import joblib
import numpy as np
import polars as pl

CACHE = Path(__file__).parent / ".cache"


@dataclass
class Answer:
    """Effects of a draw's new rows with 95% bounds, and the time of the fit."""

    estimate: np.ndarray
    lower: np.ndarray
    upper: np.ndarray
    seconds: float

    def squared_error(self, truth):
        return np.mean((self.estimate - truth) ** 2)

    def coverage(self, truth):
        return np.mean((self.lower <= truth) & (truth <= self.upper))

    def interval_score(self, truth):
        miss = (self.lower - truth).clip(0) + (truth - self.upper).clip(0)
        return np.mean(self.upper - self.lower + 40 * miss)


def kept(peer):
    """Keep a peer's answer under the hash of its data; `fresh=True` measures again."""

    @functools.wraps(peer)
    def answer(draw, fresh=False, **options):
        key = joblib.hash((draw.features, draw.outcome, draw.new_features, options))
        path = CACHE / f"{peer.__name__}-{key}.npz"
        if fresh or not path.exists():
            CACHE.mkdir(exist_ok=True)
            with warnings.catch_warnings(action="ignore"):
                np.savez(path, **vars(peer(draw, **options)))
        return Answer(**np.load(path))

    return answer


def _one_hot(draw):
    """Old and new features with label columns spread out, as the peers ask."""
    both = pl.concat([draw.frame().select(draw.names), draw.new_frame()])
    if draw.categorical:
        both = both.to_dummies([draw.names[i] for i in draw.categorical])
    return np.split(both.to_numpy().astype(float), [len(draw.outcome)])


def _in_r(script, draw, *arguments):
    """The columns that the script writes."""
    old, new = _one_hot(draw)
    with tempfile.TemporaryDirectory() as folder:
        train = pl.DataFrame(old).with_columns(t=draw.treatment, y=draw.outcome)
        train.write_csv(f"{folder}/train.csv")
        pl.DataFrame(new).write_csv(f"{folder}/new.csv")
        command = ["Rscript", Path(__file__).with_name(script), folder, *map(str, arguments)]
        subprocess.run(command, check=True)
        return pl.read_csv(f"{folder}/found.csv", infer_schema_length=None).to_numpy().T


@kept
def grf(draw, trees=2000, threads=2):
    estimate, error, seconds = _in_r("grf.R", draw, trees, threads)
    return Answer(estimate, estimate - 1.96 * error, estimate + 1.96 * error, seconds[0])


@kept
def grf_ranking(draw, trees):
    (estimate,) = _in_r("grf_ranking.R", draw, trees)
    return Answer(estimate, np.nan, np.nan, np.nan)


@kept
def bart(draw):
    *bounds, seconds = _in_r("bart.R", draw)
    return Answer(*bounds, seconds[0])


@kept
def stochtree(draw):
    from stochtree import BCFModel

    old, new = _one_hot(draw)
    start = time.perf_counter()
    model = BCFModel()
    model.sample(
        X_train=old,
        Z_train=draw.treatment,
        y_train=draw.outcome,
        X_test=new,
        Z_test=np.ones(len(new)),
        num_mcmc=500,
        general_params={"random_seed": 1, "num_threads": 1},
    )
    lower, upper = np.quantile(model.tau_hat_test, [0.025, 0.975], axis=1)
    return Answer(model.tau_hat_test.mean(1), lower, upper, time.perf_counter() - start)


@kept
def econml_forest(draw):
    from econml.dml import CausalForestDML
    from lightgbm import LGBMClassifier, LGBMRegressor

    old, new = _one_hot(draw)
    start = time.perf_counter()
    small = {"n_jobs": 1, "verbose": -1, "num_leaves": 8, "learning_rate": 0.05}
    model = CausalForestDML(
        model_y=LGBMRegressor(**small),
        model_t=LGBMClassifier(**small),
        discrete_treatment=True,
        n_jobs=1,
        random_state=1,
    )
    model.fit(draw.outcome, draw.treatment, X=old)
    return Answer(model.effect(new), *model.effect_interval(new), time.perf_counter() - start)


@kept
def econml_learner(draw, kind):
    """EconML's S-, T- or X-learner over LightGBM, without intervals."""
    old, new = _one_hot(draw)
    model = econml_model(f"{kind}_learner")
    start = time.perf_counter()
    model.fit(draw.outcome, draw.treatment, X=old)
    blank = np.full(len(new), np.nan)
    return Answer(model.effect(new), blank, blank, time.perf_counter() - start)


def econml_model(name, discrete=True):
    """EconML's counterpart of one of our estimators, over LightGBM and on one thread."""
    from econml.dml import CausalForestDML, LinearDML, NonParamDML
    from econml.dr import DRLearner
    from econml.metalearners import SLearner, TLearner, XLearner
    from lightgbm import LGBMClassifier, LGBMRegressor

    trees, odds = LGBMRegressor(n_jobs=1, verbose=-1), LGBMClassifier(n_jobs=1, verbose=-1)
    residuals = {"model_y": trees, "model_t": odds if discrete else trees}
    residuals |= {"discrete_treatment": discrete, "random_state": 1}
    return {
        "s_learner": SLearner(overall_model=trees),
        "t_learner": TLearner(models=trees),
        "x_learner": XLearner(models=trees),
        "r_learner": NonParamDML(model_final=trees, **residuals),
        "dr_learner": DRLearner(
            model_regression=trees, model_propensity=odds, model_final=trees, random_state=1
        ),
        "dml": LinearDML(**residuals),
        "causal_forest": CausalForestDML(n_jobs=1, **residuals),
    }[name]
