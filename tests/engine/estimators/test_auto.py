"""The stack picks the shape that the effect has, and keeps nothing else."""

import numpy as np
import pytest

from engine.spec.spec import ModelSpec
from tests.engine.fitting import quick_fit
from tests.simulations import designs


def stacked(design, rows):
    draw = designs.draw(design, rows, seed=11, width=6)
    model = quick_fit("auto", draw.frame(), features=draw.names).model
    error = np.mean((model.predict(draw.new_features).estimate[0] - draw.truth) ** 2) ** 0.5
    return model, {each["candidate"]: each["weight"] for each in model.details["candidates"]}, error


def test_auto_is_the_default():
    assert ModelSpec(outcome="y", treatment="t", features=[]).estimator.type == "auto"


@pytest.mark.parametrize(
    ("design", "winners", "most_error"),
    [
        (designs.nie_wager_c, ("constant", "smooth", "s_learner", "boosting"), 0.1),
        (designs.nie_wager_d, ("network", "t_learner"), 0.3),
        (designs.waves, ("smooth", "t_learner"), 0.2),
    ],
)
def test_the_weight_goes_to_the_fitting_shapes(design, winners, most_error):
    model, weights, error = stacked(design, 4000)
    assert sum(weights.values()) == pytest.approx(1)
    assert sum(weights[name] for name in winners) > 0.7
    assert error < most_error
    assert len(model.predictor.point.parts[0].parts) == np.count_nonzero(list(weights.values()))
    assert design is designs.nie_wager_c or weights["constant"] == 0
