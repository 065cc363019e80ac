"""dml against closed forms and DoubleML, and its basis."""

import numpy as np
import pytest

from engine.core.errors import InputError
from tests.engine.fitting import codes, numbers, predict, quick_fit

LINEAR = {"outcome": "linear", "treatment": "linear"}
ROWS = 1200


@pytest.fixture(scope="module")
def table():
    rng = np.random.default_rng(0)
    a, b, c, z, hidden = rng.normal(size=(5, ROWS))
    a, b, t = 50 + 10 * a, b / 100, c + z + hidden
    noise = rng.normal(size=ROWS) * (1 + np.abs(z))
    store, week = np.divmod(np.arange(ROWS), 30)
    columns = {"a": a, "b": b, "c": c, "z": z, "t": t, "w": rng.uniform(0.5, 2, ROWS)}
    return columns | {"y": (0.1 * a - 50 * b) * t + c + noise, "store": store, "week": week}


def dml(table, features=("a", "b"), options=None, replicates=None, **spec):
    options = {"learners": LINEAR, **(options or {})}
    return quick_fit(
        "dml", table, features=list(features), options=options, replicates=replicates, **spec
    )


def column(model, key):
    return {entry["term"]: entry[key] for entry in model.details["coefficients"]}


def cross_fitted(target, covariates, weight, folds):
    design, residual = np.column_stack([np.ones(ROWS), *covariates]), np.empty(ROWS)
    for fold in np.unique(folds):
        root = np.sqrt(weight * (folds != fold))
        slopes = np.linalg.lstsq(design * root[:, None], target * root)[0]
        residual[folds == fold] = (target - design @ slopes)[folds == fold]
    return residual


@pytest.mark.parametrize("instrument", [None, "z"])
@pytest.mark.parametrize("cluster", [None, "store", ["store", "week"]])
def test_coefficients_and_errors_match_the_closed_form(table, instrument, cluster):
    fitted = dml(table, confounders=["c"], weight="w", instrument=instrument, cluster=cluster)
    covariates, weight = [table[name] for name in "abc"], table["w"]
    y, t, z = (
        cross_fitted(table[name], covariates, weight, fitted.design.fitter.folds)
        for name in ("y", "t", instrument or "t")
    )
    basis = np.column_stack([np.ones(ROWS), table["a"], table["b"]])
    left, right = basis * (weight * z)[:, None], basis * t[:, None]
    slopes = np.linalg.solve(left.T @ right, left.T @ y)
    influence = left * (y - right @ slopes)[:, None] @ np.linalg.inv(left.T @ right).T

    def clustered(by):
        sums = np.array([influence[by == value].sum(axis=0) for value in np.unique(by)])
        sums /= (
            1 - np.array([[weight[by == value].sum()] for value in np.unique(by)]) / weight.sum()
        )
        return sums.T @ sums * (len(sums) - 1) / len(sums) * (ROWS - 1) / (ROWS - 3)

    spread = clustered(table["store"] if cluster else np.arange(ROWS))
    if isinstance(cluster, list):
        spread += clustered(table["week"]) - clustered(np.arange(ROWS))
    estimates, errors = column(fitted.model, "estimate"), column(fitted.model, "std_error")
    assert list(estimates) == ["intercept", "a", "b"]
    assert list(estimates.values()) == pytest.approx(slopes, rel=1e-7)
    assert list(errors.values()) == pytest.approx(np.sqrt(np.diag(spread)), rel=1e-7)
    found, row = predict(fitted.model, a=[200.0], b=[0.02]), np.array([1, 200, 0.02])
    assert found.estimate[0, 0] == pytest.approx(row @ slopes, rel=1e-7)
    assert found.std_error[0, 0] == pytest.approx(np.sqrt(row @ spread @ row), rel=1e-7)


@pytest.mark.parametrize("instrument", [None, "z"])
def test_a_constant_effect_matches_doubleml(table, instrument):
    import doubleml
    from sklearn.linear_model import LinearRegression

    fitted = dml(table, options={"basis": "constant"}, confounders=["c"], instrument=instrument)
    covariates = np.column_stack([table[name] for name in "abc"])
    data = doubleml.DoubleMLData.from_arrays(
        covariates, table["y"], table["t"], instrument and table["z"]
    )
    kind, learners = (doubleml.DoubleMLPLIV, 3) if instrument else (doubleml.DoubleMLPLR, 2)
    peer = kind(data, *[LinearRegression()] * learners, draw_sample_splitting=False)
    folds = fitted.design.fitter.folds
    splits = [(np.flatnonzero(folds != k), np.flatnonzero(folds == k)) for k in range(3)]
    peer.set_sample_splitting(splits).fit()
    (entry,) = fitted.model.details["coefficients"]
    assert entry["estimate"] == pytest.approx(peer.coef[0], rel=1e-9)
    # DoubleML makes no correction for the one degree of freedom.
    assert entry["std_error"] == pytest.approx(peer.se[0] * np.sqrt(ROWS / (ROWS - 1)), rel=1e-9)


@pytest.mark.parametrize(
    "options",
    [{"basis": "polynomial", "degree": 3}, {"basis": "spline"}, {"basis": "spline", "degree": 1}],
)
def test_the_table_as_written_gives_the_predictions(table, options):
    model = dml(table, options=options).model
    rows = {"a": table["a"][:50], "b": table["b"][:50]}
    names = rows | {"intercept": 1, "max": np.maximum}
    # Names are formulas, in which knots are rounded to six digits.
    by_hand = sum(
        value * eval(term.replace("^", "**"), names)
        for term, value in column(model, "estimate").items()
    )
    assert by_hand == pytest.approx(predict(model, **rows).estimate[0], abs=1e-3)


def test_a_spline_follows_a_wave_and_stays_level_outside_the_data():
    rng = np.random.default_rng(1)
    a, t = rng.uniform(0, 6, 3000), rng.normal(size=3000)
    waves = {"a": a, "t": t, "y": np.sin(1.5 * a) * t + rng.normal(size=3000) / 2}
    model = dml(waves, ["a"], {"basis": "spline", "knots": 5}).model
    grid = np.linspace(0.2, 5.8, 30)
    assert predict(model, a=grid).estimate[0] == pytest.approx(np.sin(1.5 * grid), abs=0.12)
    assert np.ptp(predict(model, a=[a.max(), 100]).estimate) == 0


def test_labels_and_gaps_shift_the_effect_and_rare_ones_are_pooled(table):
    rng = np.random.default_rng(2)
    kind = rng.choice(["north", "south"], ROWS, p=[0.7, 0.3]).astype("U8")
    kind[:2] = "moon"
    gap = rng.random(ROWS) < 0.2
    y = (1 + 2 * (kind == "south") - 3 * gap) * table["t"] + rng.normal(size=ROWS)
    changed = {"kind": kind, "a": np.where(gap, np.nan, table["a"]), "y": y}
    model = dml(table | changed, ["a", "kind"]).model
    expected = {"intercept": 1, "a": 0, "a is missing": -3, "kind = south": 2}
    assert column(model, "estimate") == pytest.approx(expected, abs=0.3)
    assert "terms_pooled" in codes(model)


def test_a_label_inside_one_cluster_gets_no_term(table):
    """Its residuals would add up to zero in that cluster, and so would its error."""
    model = dml(table, ["store"], categorical=["store"], cluster="store").model
    assert list(column(model, "estimate")) == ["intercept"]
    assert "terms_pooled" in codes(model)


def test_a_collinear_term_is_named_and_left_out(table):
    model = dml(table | {"twin": 3 - 2 * table["a"]}, ["a", "twin", "b"]).model
    (warning,) = [each for each in model.warnings if each["code"] == "collinear_terms"]
    assert "'twin'" in warning["message"]
    assert column(model, "estimate") == pytest.approx(column(dml(table).model, "estimate"))


def test_too_many_knots_for_the_rows_are_refused(table):
    few = {name: values[:100] for name, values in table.items()}
    with pytest.raises(InputError, match="27 coefficients"):
        dml(few, options={"basis": "spline", "knots": 10})


def test_half_samples_agree_with_the_sandwich(table):
    closed, drawn = (dml(table, replicates=count, cluster="store").model for count in (None, 200))
    assert (closed.interval_method, drawn.interval_method) == ("sandwich", "half_samples")
    assert column(drawn, "estimate") == column(closed, "estimate")
    assert column(drawn, "std_error") == pytest.approx(column(closed, "std_error"), rel=0.2)


def test_repeats_steady_the_estimate_across_seeds(table):
    def spread(repeats):
        options = {"basis": "constant", "repeats": repeats, "folds": 2}
        models = [dml(table, options=options, seed=seed).model for seed in range(6)]
        return np.std([numbers(predict(m, a=[0], b=[0]))[0] for m in models])

    assert spread(12) < 0.6 * spread(1)


def test_a_constant_basis_is_the_variance_weighted_effect_and_says_so():
    rng = np.random.default_rng(3)
    c = rng.integers(2, size=8000)
    t = rng.random(8000) < np.where(c, 0.05, 0.5)
    trap = {"c": c, "t": t, "y": 4 * c * t + rng.normal(size=8000) / 2}
    model = dml(trap, [], {"basis": "constant"}, confounders=["c"]).model
    found = model.predict(np.empty((1, 0)))
    assert found.estimate[0, 0] == pytest.approx(0.64, abs=0.12)
    assert "variance_weighted" in codes(found)
