"""Real data with published answers, over HTTP. CATE_TEST_DATA names the folder that holds it."""

import numpy as np
import polars as pl
import pytest

from tests.real_data import real_data
from tests.services import new_name, refused
from tests.simulations import panels

FOREST = {"type": "causal_forest", "trees": 200}
CONSTANT = {"type": "dml", "basis": "constant"}
LINEAR = CONSTANT | {"learners": {"outcome": "linear", "treatment": "linear"}}


def header(file):
    return pl.read_csv(real_data(file), n_rows=1, infer_schema=False).columns


def fit(service, dataset, estimator, **spec):
    job = service.fit(name=new_name(), dataset=dataset, estimator=estimator, **spec)
    return service.model(job["model"])


def average(model, estimand=None, treatment=None):
    return next(
        entry
        for entry in model["average_effects"]
        if estimand in (None, entry["estimand"]) and treatment in (None, entry["treatment"])
    )


def agrees(entry, estimate, error, within=0.5, error_within=0.15):
    """`within` counts published standard errors."""
    assert entry["estimate"] == pytest.approx(estimate, abs=within * error)
    assert entry["std_error"] == pytest.approx(error, rel=error_within)


def test_hillstrom_mail_raises_visits_and_womens_mail_works_on_its_buyers(service):
    file = "hillstrom.csv.gz"
    dataset, features = service.upload(real_data(file)), header(file)[:8]
    spec = {"outcome": "visit", "treatment": {"column": "segment", "control": "No E-Mail"}}
    forest = fit(service, dataset, FOREST, features=features, **spec)
    cells = fit(service, dataset, "stratified", features=["womens"], **spec)
    rows = pl.read_csv(real_data(file), columns=features).head(4000)
    for model in (forest, cells):
        agrees(average(model, "ate", "Mens E-Mail"), 0.0766, 0.0034)
        agrees(average(model, "ate", "Womens E-Mail"), 0.0452, 0.0032)
        effects = service.predict(model["model"], rows=rows.to_dicts())["effects"]
        (womens,) = [np.array(e["estimate"]) for e in effects if e["treatment"] == "Womens E-Mail"]
        means = [womens[rows["womens"].to_numpy() == value].mean() for value in (1, 0)]
        assert means == pytest.approx([0.073, 0.011], abs=0.001 if model is cells else 0.008)


def test_school_errors_are_clustered(service):
    file = "schoolrct.csv.gz"
    spec = {"outcome": "outcome.test.score", "treatment": "treatment", "propensity": "randomized"}
    features = [name for name in header(file) if name not in (*spec.values(), "school")]
    assert len(features) == 13
    dataset = service.upload(real_data(file))
    model = fit(service, dataset, FOREST, features=features, cluster="school", **spec)
    agrees(average(model), 4.35, 0.52)
    (projection,) = model["diagnostics"]["projection"]
    terms = {term["feature"]: term for term in projection["terms"] if "missing" not in term}
    agrees(terms["financial.autonomy.index"], -0.033, 0.013, within=1, error_within=0.3)
    del spec["propensity"]
    careless = fit(service, dataset, "dml", features=features, **spec)
    assert average(careless)["std_error"] == pytest.approx(0.22, rel=0.15)


def test_401k_eligibility_and_participation(service):
    dataset = service.upload(real_data("sipp1991.csv.gz"))
    features = ["age", "inc", "educ", "fsize", "marr", "twoearn", "db", "pira", "hown"]
    spec = {"outcome": "net_tfa", "features": features}
    eligible = average(fit(service, dataset, "dml", treatment="e401", **spec))
    assert 7500 < eligible["estimate"] < 9300 and 1100 < eligible["std_error"] < 1500
    joined = average(fit(service, dataset, FOREST, treatment="p401", instrument="e401", **spec))
    assert joined["estimand"] == "late" and joined["reliable"]
    assert 11_100 < joined["estimate"] < 12_800 and 1600 < joined["std_error"] < 1900


def test_card_returns_to_schooling(service):
    dataset = service.upload(real_data("card.csv.gz"))
    confounders = ["exper", "expersq", "black", "smsa", "south", "smsa66"]
    confounders += [f"reg66{region}" for region in range(2, 10)]
    spec = {"outcome": "lwage", "treatment": "educ", "features": [], "confounders": confounders}
    two_stage = fit(service, dataset, LINEAR, instrument="nearc4", **spec)
    agrees(two_stage["details"]["coefficients"][0], 0.1315, 0.055, within=0.25)
    agrees(average(two_stage), 0.1315, 0.055, within=0.25)
    (plain,) = fit(service, dataset, LINEAR, **spec)["details"]["coefficients"]
    assert plain["estimate"] == pytest.approx(0.075, abs=0.002)


def test_lalonde_gives_the_effect_on_the_treated_and_no_average(service):
    experiment = pl.read_csv(real_data("nsw_dw.csv"), infer_schema_length=None)
    survey = pl.read_csv(real_data("cps_controls.csv.gz"), infer_schema_length=None)
    spec = {"outcome": "re78", "treatment": "treat"}
    model = fit(service, service.upload(experiment), "stratified", features=[], **spec)
    agrees(average(model), 1794, 671, within=0.001, error_within=0.005)
    mixed = pl.concat([experiment.filter(treat=1), survey], how="vertical_relaxed")
    features = [name for name in mixed.columns if name not in (*spec.values(), "data_id")]
    dataset = service.upload(mixed)
    model = fit(service, dataset, FOREST, features=features, **spec)
    assert average(model)["estimate"] is None and not average(model)["reliable"]
    treated = average(model, "att")
    assert 1400 < treated["estimate"] < 1900
    assert treated["std_error"] == pytest.approx(800, rel=0.25)
    request = spec | {"name": "m", "dataset": dataset, "features": ["re74"]}
    reply = service.http.post("/v1/models", json=request | {"estimator": "stratified"})
    refused(reply, 422, "'re74' has too many values")


@pytest.mark.parametrize(
    ("cluster", "error"), [(None, 0.024), ("store", 0.048), (["store", "week"], 0.167)]
)
def test_orange_juice_has_one_elasticity_with_clustered_errors(service, cluster, error):
    file = "oj_large.csv.gz"
    spec = {"outcome": "logmove", "treatment": {"column": "price", "transform": "log"}}
    confounders = [n for n in header(file) if n not in ("logmove", "price", "store", "week")]
    spec |= {"features": [], "confounders": confounders, "cluster": cluster}
    model = fit(service, service.upload(real_data(file)), CONSTANT, **spec)
    (entry,) = model["details"]["coefficients"]
    assert entry["estimate"] == pytest.approx(-2.63, abs=0.05)
    assert entry["std_error"] == pytest.approx(error, rel=0.2)


CHEESE = {
    "outcome": {"column": "VOLUME", "transform": "log"},
    "treatment": {"column": "PRICE", "transform": "log"},
    "features": [],
    "confounders": ["DISP", "RETAILER"],
    "cluster": "RETAILER",
}
JUICE = {
    "outcome": {"column": "logmove", "scale": "log"},
    "treatment": {"column": "price", "transform": "log"},
    "features": [],
}


def test_cheese_is_compared_within_retailers(service):
    model = fit(service, service.upload(real_data("cheese.csv.gz")), "auto", **CHEESE)
    agrees(average(model, "overlap"), -2.39, 0.13)
    # Least squares weighs by the price's variance, so the plain average need only come near it.
    agrees(average(model, "ate"), -2.39, 0.13, within=1)
    assert not service.predict(model["model"], rows=[{}])["warnings"]


@pytest.mark.parametrize(
    ("file", "spec", "formula"),
    [
        ("cheese.csv.gz", CHEESE, "log(VOLUME) ~ log(PRICE) + DISP | RETAILER"),
        (
            "oj_large.csv.gz",
            JUICE | {"confounders": ["feat", "brand", "store"], "cluster": "store"},
            "logmove ~ log(price) + feat | brand + store",
        ),
        (
            "oj_large.csv.gz",
            JUICE
            | {"confounders": ["feat"], "fixed_effects": [["store", "brand"], "week"]}
            | {"cluster": ["store", "week"]},
            "logmove ~ log(price) + feat | store^brand + week",
        ),
    ],
)
def test_a_constant_effect_agrees_with_pyfixest(service, file, spec, formula):
    (found,) = fit(service, service.upload(real_data(file)), LINEAR, **spec)["details"][
        "coefficients"
    ]
    frame = pl.read_csv(real_data(file), infer_schema_length=None)
    estimate, error = panels.fixest(frame, formula, spec["cluster"])
    assert found["estimate"] == pytest.approx(estimate, rel=0.01)
    assert found["std_error"] == pytest.approx(error, rel=0.1)


def test_a_price_that_the_brand_never_had_is_extrapolated(service):
    spec = JUICE | {"features": ["INCOME", "brand"], "confounders": ["feat"], "cluster": "store"}
    model = fit(service, service.upload(real_data("oj_large.csv.gz")), "auto", **spec)["model"]
    rows = {"brand": ["dominicks", "dominicks", "tropicana"], "cost": [2.4, 1.2, 2.0]}
    body = {"columns": rows | {"INCOME": [10.6] * 3}, "unit_cost": {"column": "cost"}}
    found = service.call(
        "POST", f"/v1/models/{model}/prices", body | {"bounds": {"min": 1, "max": 3.8}}
    )
    assert min(found["price"][0], found["price"][2]) > 2.69
    assert found["extrapolated"] == [True, False, False]


def test_tuna_has_its_own_and_cross_elasticities(service):
    def logs(name, **how):
        return [{"column": f"{name}{k}", **how} for k in range(1, 8)]

    spec = {"outcome": logs("MOVE", transform="log"), "treatment": logs("LPRICE", scale="log")}
    dataset = service.upload(real_data("tuna.csv.gz"))
    model = fit(service, dataset, LINEAR, features=[], confounders=["NSALE1"], **spec)
    agrees(average(model, "overlap", "LPRICE1"), -4.34, 0.34)
    agrees(average(model, "overlap", "LPRICE2"), 0.65, 0.24)


def test_twenty_instruments_give_the_demand_for_cereal(service):
    frame = pl.read_csv(real_data("nevo.csv.gz"))
    outside = 1 - pl.col("shares").sum().over("market_ids")
    dataset = service.upload(frame.with_columns(y=(pl.col("shares") / outside).log()))
    spec = {"outcome": "y", "treatment": "prices", "features": [], "fixed_effects": ["product_ids"]}
    names = [f"demand_instruments{k}" for k in range(20)]
    for estimator in ("auto", CONSTANT):
        agrees(average(fit(service, dataset, estimator, instrument=names, **spec)), -30.1, 1.0)
    assert fit(service, dataset, CONSTANT, instrument=names[:1], **spec)["diagnostics"][
        "instrument"
    ]["weak"]


def test_minimum_wages_lower_teen_employment(service):
    frame, first = pl.read_csv(real_data("mpdta.csv.gz")), pl.col("first.treat")
    dataset = service.upload(frame.with_columns(t=(pl.col("year") >= first) & (first > 0)))
    spec = {"outcome": "lemp", "treatment": "t", "panel": {"unit": "countyreal", "time": "year"}}
    for features in ([], ["lpop"]):
        agrees(average(fit(service, dataset, "auto", features=features, **spec)), -0.048, 0.012)


def test_counts_with_fixed_effects_agree_with_pyfixest(service):
    import pyfixest

    rng, (store, week) = np.random.default_rng(0), np.divmod(np.arange(300 * 60), 60)
    level, season = rng.normal(size=300)[store], rng.normal(0, 0.3, 60)[week]
    price = 0.1 * level - 0.1 * season + rng.normal(0, 0.15, len(store))
    sold = rng.poisson(np.exp(level + season - 1 - 2 * price) * rng.gamma(3, 1 / 3, len(store)))
    frame = pl.DataFrame({"store": store, "week": week, "price": price, "sold": sold})
    peer = pyfixest.fepois("sold ~ price | store + week", frame.to_pandas(), vcov={"CRV1": "store"})
    spec = {"outcome": {"column": "sold", "link": "log"}, "treatment": "price", "features": []}
    model = fit(
        service, service.upload(frame), CONSTANT, panel={"unit": "store", "time": "week"}, **spec
    )
    agrees(average(model, "overlap"), peer.coef().iloc[0], peer.se().iloc[0], 0.05, 0.1)
