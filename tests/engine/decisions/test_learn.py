"""Policies learned from scores whose truth is known."""

import numpy as np
import polars as pl
import pytest

from engine.core.sampling import Sampling
from engine.decisions.economics import Budget
from engine.decisions.learn import Population, Trial, learn, split
from engine.decisions.policy import Policy
from engine.decisions.request import PolicyOptions
from engine.decisions.value import Payoffs
from engine.table.learning import learn_feature
from engine.table.schema import FeatureSchema

ROWS = 6000


def learned(frame, truth, predicted=None, noise=1.0, seed=0, **options):
    """The policy, its description, and its true gain per row."""
    options = PolicyOptions(**options)
    schema = FeatureSchema(features=[learn_feature(column)[0] for column in frame])
    features, truth = schema.encode_frame(frame)[0], np.atleast_2d(truth).astype(float)
    predicted = truth if predicted is None else np.atleast_2d(predicted)
    arms = tuple("nabc"[: len(truth) + 1])
    scores = truth.T + noise * np.random.default_rng([9, seed]).normal(size=truth.T.shape)
    sampling = Sampling(np.ones(len(frame)), np.empty((len(frame), 0), np.int64))
    payoffs = Payoffs(options.stakes(arms, ["y"]), np.zeros((1, len(frame))), scores.T, sampling)
    parts = split(Trial(features, predicted, payoffs), options)
    policy, told = learn(options, schema, *parts, Population(features, predicted, sampling.share))
    policy = Policy.model_validate_json(policy.model_dump_json())
    gain = (policy.probabilities(features, predicted) * policy.net_gains(truth)).sum(0).mean()
    return policy, told, gain


def uniform(width=4, rows=ROWS):
    values = np.random.default_rng(0).random((rows, width))
    return pl.DataFrame(values, schema=[f"x{i}" for i in range(width)]), values.T


def test_a_tree_finds_a_gain_that_no_single_split_shows():
    frame, x = uniform(30)
    truth = np.where((x[0] > 0.5) == (x[1] > 0.5), 1.0, -1.0)
    _, told, gain = learned(frame[:, :10], truth, form="tree")
    assert gain > 0.9 * truth.clip(0).mean()
    assert len(told["rules"]) == 4
    assert told["conclusion"].startswith("Targeting beats")


def test_a_tree_picks_its_features_from_many():
    frame, x = uniform(40)
    _, told, gain = learned(frame, 2 * (x[33] > 0.7), form="tree", costs={"a": 1})
    assert gain > 0.27
    assert all(rule["when"].startswith("x33 is") for rule in told["rules"])


def test_rules_name_labels_and_gaps():
    rng = np.random.default_rng(1)
    region = rng.choice(["north", "south", "east", "west"], ROWS)
    age = np.where(rng.random(ROWS) < 0.3, np.nan, rng.integers(18, 80, ROWS))
    coast = np.isin(region, ["east", "west"])
    truth = [np.where(coast, 2, -1), np.where(~coast & ~(age <= 60), 2, -1)]
    _, told, gain = learned(pl.DataFrame({"region": region, "age": age}), truth, form="tree")
    assert gain > 0.95 * np.max(truth, axis=0).clip(0).mean()
    [rule] = [rule for rule in told["rules"] if rule["arm"] == "b"]
    assert "north" in rule["when"] and "east" not in rule["when"]
    assert rule["when"].endswith("or missing")
    assert rule["net_gain"]["estimate"] == pytest.approx(2, abs=0.25)


@pytest.mark.parametrize("form", ["threshold", "tree"])
@pytest.mark.parametrize("budget", [{"share": 0.2}, {"per_row": 0.1}, {"total": 50, "rows": 500}])
def test_a_budget_goes_to_the_largest_gains(form, budget):
    frame, x = uniform()
    _, told, gain = learned(frame, 3 * x[0], form=form, costs={"a": 0.5}, budget=Budget(**budget))
    assert 0.195 < told["shares"]["a"] <= 0.2 + 1e-9
    assert gain > 0.95 * 0.2 * (2.7 - 0.5)


@pytest.mark.parametrize("form", ["threshold", "tree"])
def test_one_arm_for_everyone_beats_a_model_of_noise(form):
    frame, x = uniform()
    _, told, gain = learned(frame, np.ones(ROWS), 1 + 6 * (x[0] - 0.5), form=form)
    assert told["shares"]["a"] == pytest.approx(1)
    assert gain == 1
    assert "everyone gets 'a'" in told["conclusion"].lower()


def test_an_outcome_to_avoid_turns_the_choice_round():
    frame, x = uniform()
    policy, _, _ = learned(frame, x[0] - 0.5, value_per_outcome=-10, costs={"a": 1})
    assert policy.decide(np.zeros((3, 4)), np.array([[-0.2, -0.05, 0.3]])).arm.tolist() == [1, 0, 0]


def test_the_value_of_a_tree_grown_on_noise_is_not_inflated():
    frame, _ = uniform(rows=600)
    ratios = []
    for seed in range(40):
        _, told, _ = learned(frame, np.zeros(600), seed=seed, form="tree", min_leaf=5)
        ratios.append(told["versus"][0]["estimate"] / (told["versus"][0]["std_error"] or 1))
    assert abs(np.mean(ratios)) < 0.5


def test_out_of_fold_effects_that_picked_their_feature_on_all_rows_seldom_beat_chance():
    rng, rows, beaten = np.random.default_rng(2), 500, []
    folds, sampling = np.arange(rows) % 5, Sampling(np.ones(rows), np.empty((rows, 0), np.int64))
    options = PolicyOptions(budget=Budget(share=0.5))
    for _ in range(400):
        x, scores = rng.normal(size=(rows, 6)), 1 + rng.normal(size=rows)
        picked = x[:, np.abs((scores - 1) @ x).argmax()]
        slopes = np.array([(scores - 1) @ (picked * (folds != k)) for k in range(5)]) / rows
        effects = 1 + (slopes[folds] * picked)[None]
        payoffs = Payoffs(
            options.stakes(("n", "a"), ["y"]), np.zeros((1, rows)), scores[None], sampling
        )
        parts = split(Trial(x, effects, payoffs, folds), options)
        population = Population(x, effects, sampling.share)
        _, told = learn(options, FeatureSchema(features=[]), *parts, population)
        beaten.append(told["conclusion"].startswith("Targeting beats"))
    assert np.mean(beaten) <= 0.04
