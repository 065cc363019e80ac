"""The meta-learners against published errors.

python -m bench.learners [--seeds 6] [--learner auto|boosting] [--only table|unbalanced]
"""

import argparse

import numpy as np

from bench.tables import print_table, verdict
from engine.fit import fit
from engine.spec.spec import ModelSpec
from tests.simulations import designs

DESIGNS = (designs.nie_wager_a, designs.nie_wager_b, designs.nie_wager_c, designs.nie_wager_d)
# Nie and Wager (2021): mean squared error with boosting, 1,000 rows and 6 features.
PUBLISHED = {
    "s_learner": (0.09, 0.21, 0.31, 0.39),
    "t_learner": (0.15, 0.33, 0.67, 0.36),
    "x_learner": (0.05, 0.17, 0.14, 0.40),
    "r_learner": (0.05, 0.22, 0.11, 0.46),
}
MARGIN = 1.15


def unbalanced(rng, rows, width=20):
    """Künzel et al. (2019): 1% are treated, and the baseline is far harder than the effect."""
    x = rng.normal(size=(rows, width)).T
    effect = 8.0 * (x[1] > 0.1)
    control = rng.uniform(-5, 5, width) @ x + 5 * (x[0] > 0.5)
    return x, control + effect / 2, 0.01, effect


def squared_error(draw, name, learner, **options):
    roles = ["outcome", "treatment", *(["final"] if name in ("x_learner", "r_learner") else [])]
    estimator = {"type": name, "learners": dict.fromkeys(roles, learner), **options}
    spec = ModelSpec.model_validate(draw.spec(estimator=estimator, bootstrap={"replicates": 0}))
    found = fit(draw.frame(), spec).model.predict(draw.new_features)
    return np.mean((found.estimate[0] - draw.truth) ** 2)


def table(seeds, learner):
    rows = []
    for name, published in PUBLISHED.items():
        rows.append([name])
        for design, theirs in zip(DESIGNS, published, strict=True):
            draws = (designs.draw(design, 1000, seed, width=6) for seed in range(seeds))
            ours = np.mean([squared_error(draw, name, learner) for draw in draws])
            rows[-1].append(f"{verdict(ours, '≤', MARGIN * theirs)} ({theirs:.2f})")
    print_table([f"Squared error (published; target ≤ {MARGIN}× that)", *"ABCD"], rows)


def small_arm(learner):
    draw, rows = designs.draw(unbalanced, 100_000, 0), []
    for name, options, published in [
        ("s_learner", {}, 30),
        ("t_learner", {}, 30),
        ("x_learner", {"blend": "smaller_arm"}, 0.8),
        ("x_learner", {"blend": "larger_arm"}, 0.8),
    ]:
        error = verdict(squared_error(draw, name, learner, **options), "≤", published)
        rows.append([", ".join([name, *options.values()]), error, f"about {published}"])
    print_table(["1% of 100,000 rows treated", "Squared error", "Published"], rows)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=6)
    parser.add_argument("--learner", default="auto")
    parser.add_argument("--only", choices=["table", "unbalanced"])
    asked = parser.parse_args()
    if asked.only != "unbalanced":
        table(asked.seeds, asked.learner)
    if asked.only != "table":
        small_arm(asked.learner)


if __name__ == "__main__":
    main()
