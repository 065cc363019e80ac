import numpy as np
import pytest

from engine.core.run import Run
from engine.decisions.unseen.scores import fresh_designs, judged_rows
from engine.designs.sample.sample import Sample
from tests.decision_data import covers


@pytest.mark.parametrize("arms", [True, False])
def test_nuisances_taught_on_a_part_still_remove_confounding(monkeypatch, arms):
    monkeypatch.setattr("engine.decisions.unseen.scores._TAUGHT", 3000)
    rng = np.random.default_rng(0)
    x = rng.random((20_000, 2))
    t = rng.random(20_000) < 0.02 + 0.1 * x[:, 0] if arms else x[:, 0] + rng.normal(size=20_000)
    sample = Sample(
        covariates=x,
        labels=np.zeros(2, np.int64),
        feature_count=2,
        outcome=10 * x[:, 0] + 2 * x[:, 1] * t + rng.normal(size=20_000),
        treatment=t[:, None].astype(float),
        effect_names=("t",),
        arm=t.astype(np.int64) if arms else None,
        weight=np.ones(20_000),
        clusters=np.empty((20_000, 0), np.int64),
    )
    designs = fresh_designs([sample], Run())
    average = sample.sampling.mean(designs[0].effect_scores(np.zeros((20_000, 1)))[:, 0])
    assert (
        len(judged_rows(designs)[0]) == 20_000
        and covers(average, 1)
        and average["std_error"] < 0.04
    )
