import numpy as np
import pytest
from scipy.optimize import linprog

from engine.core.errors import InputError
from engine.decisions.allocation import find_cutoff
from engine.decisions.economics import Budget
from engine.decisions.policy import Policy
from engine.table.hashing import hash_texts


@pytest.mark.parametrize("seed", range(12))
def test_the_cutoff_solves_the_linear_programme(seed):
    rng = np.random.default_rng(seed)
    gains = np.vstack([np.zeros(60), rng.normal(0.5, 1, (3, 60))])
    if seed % 2:
        gains = gains.round()
    usage = np.array([0, 1, 1, 1.0] if seed % 3 == 0 else [0, 0.5, 2, 1.1])
    share, allowance = rng.dirichlet(np.full(60, 5)), rng.uniform(0.05, 0.9)
    chances = find_cutoff(
        gains, needs := usage[None, :, None], share, np.array([allowance])
    ).probabilities(gains, needs)
    best = linprog(
        -(gains * share).ravel(),
        A_ub=[np.outer(usage, share).ravel()],
        b_ub=[allowance],
        A_eq=np.tile(np.eye(60), 4),
        b_eq=np.ones(60),
    )
    assert usage @ chances @ share <= allowance + 1e-9
    assert (gains * chances).sum(0) @ share == pytest.approx(-best.fun, rel=0.006)


@pytest.mark.parametrize("seed", range(8))
def test_several_caps_on_each_rows_own_needs_solve_it_too(seed):
    rng, rows = np.random.default_rng(seed), 600
    gains = np.vstack([np.zeros(rows), rng.normal(0.5, 1, (2, rows))])
    needs = (
        rng.gamma(0.5, size=(3, 3, rows))
        * np.array([[1], [1e-3], [50]])[..., None]
        * [[0], [1], [1]]
    )
    share, caps = np.full(rows, 1 / rows), rng.uniform(0.03, 0.3, 3) * [1, 1e-3, 50]
    chances = find_cutoff(gains, needs, share, caps).probabilities(gains, needs)
    used = needs.reshape(3, -1) / rows / caps[:, None]
    best = linprog(-gains.ravel() / rows, used, np.ones(3), np.tile(np.eye(rows), 3), np.ones(rows))
    assert (used @ chances.ravel() <= 1 + 1e-9).all()
    assert (gains * chances).sum() / rows > -0.97 * best.fun


def policy(features, effects, **budget):
    arms = tuple("abc"[: len(effects) + 1])
    costs = [0.0] + [0.5] * len(effects)
    blank = Policy(arms=arms, costs=costs, value_per_outcome=1, budget=Budget(**budget))
    return blank.within_budget(features, effects, np.full(len(features), 1 / len(features)))


def test_tied_rows_share_the_budget_and_each_keeps_its_arm_in_any_batch():
    features, effects = np.random.default_rng(0).random((4000, 2)), np.ones((1, 4000))
    tied = policy(features, effects, share=0.3)
    whole = tied.decide(features, effects)
    assert whole.arm.mean() == pytest.approx(0.3, abs=0.02)
    assert whole.probabilities[1] == pytest.approx(0.3)
    alone = [tied.decide(features[[row]], effects[:, [row]]).arm[0] for row in range(50)]
    assert alone == whole.arm[:50].tolist()


def test_identical_rows_draw_lots_or_go_by_their_key():
    features, effects = np.zeros((20_000, 1)), np.ones((1, 20_000))
    tied = policy(features, effects, per_row=0.1)
    assert tied.decide(features, effects).arm.mean() == pytest.approx(0.2, abs=0.02)
    keys = hash_texts(np.arange(20_000).astype(str))
    first, second = (tied.decide(features, effects, keys=keys).arm for _ in range(2))
    assert first.mean() == pytest.approx(0.2, abs=0.02)
    assert (first == second).all()


def test_a_budget_of_nothing_treats_nobody():
    features, effects = np.zeros((50, 1)), np.linspace(0, 5, 50)[None]
    assert not policy(features, effects, share=0).decide(features, effects).arm.any()


def test_exploration_draws_eligible_arms_with_the_logged_probabilities():
    features, effects = np.zeros((20_000, 1)), np.tile([[1.0], [2.0]], 20_000)
    free = Policy(arms=("a", "b", "c"), costs=[0, 0, 0], value_per_outcome=1)
    found = free.decide(features, effects, free.eligibility(["a", "b"], 20_000), explore=0.2)
    assert found.probabilities[:, 0] == pytest.approx([0.1, 0.9, 0])
    assert np.bincount(found.arm, minlength=3) / 20_000 == pytest.approx([0.1, 0.9, 0], abs=0.015)
    assert (found.net_gain == found.arm).all()


def test_eligibility_by_row_and_unknown_effects():
    free = Policy(arms=("a", "b"), costs=[0, 0], value_per_outcome=1)
    effects = np.array([[np.nan, np.nan, 1, -1]])
    eligible = free.eligibility([["a", "b"], ["b"], ["a"], ["b"]], 4)
    found = free.decide(np.zeros((4, 0)), effects, eligible)
    assert found.arm.tolist() == [0, 1, 0, 1]
    assert [(w["code"], w["rows"]) for w in found.warnings] == [("control_not_eligible", [3])]
    for wrong in ([], ["z"], [["a"]], [["a"], ["a"], [], ["a"]]):
        with pytest.raises(InputError, match="eligible_arms"):
            free.eligibility(wrong, 4)
