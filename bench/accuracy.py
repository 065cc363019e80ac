"""Error and coverage against the truth: `auto` beside the peers, then every other estimator.

python -m bench.accuracy [--fresh] [--only auto|others]

IHDP, the design over real covariates and the fresh problems need CATE_TEST_DATA. The peers take
about an hour the first time, and are then kept.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from scipy.stats import gmean

from bench import peers
from bench.tables import print_table
from engine.fit import fit
from engine.spec.registry import ESTIMATORS
from engine.spec.spec import ModelSpec
from tests.simulations import designs

SEEDS = (0, 1)


def draws():
    """Each design's name and draws."""
    for design, rows in (designs.PUBLISHED | designs.OWN | designs.RESERVED).items():
        mark = " (reserved)" * (design in designs.RESERVED)
        yield design.__name__ + mark, [designs.draw(design, rows, seed) for seed in SEEDS]
    if folder := os.environ.get("CATE_TEST_DATA"):
        yield "savings (reserved)", [designs.savings(Path(folder), seed) for seed in SEEDS]
        yield "ihdp", [designs.ihdp(Path(folder), number) for number in range(1, 11)]
        yield from (("fresh", [draw]) for draw in designs.fresh(24))


def ours(draw, estimator):
    model = fit(draw.frame(), ModelSpec(**draw.spec(estimator=estimator)), threads=2).model
    found = model.predict(model.schema.encode_frame(draw.new_frame())[0])
    return peers.Answer(found.estimate[0], found.lower[0], found.upper[0], np.nan)


def judge(answers, some):
    """Squared error, coverage and interval score. IHDP's scales differ, hence geometric means."""
    pairs = [(answer, draw.truth) for answer, draw in zip(answers, some, strict=True)]
    return (
        gmean([answer.squared_error(truth) for answer, truth in pairs]),
        np.mean([answer.coverage(truth) for answer, truth in pairs]),
        gmean([answer.interval_score(truth) for answer, truth in pairs]),
    )


def beside_peers(fresh):
    methods = {
        "auto": lambda draw: ours(draw, "auto"),
        "grf": lambda draw: peers.grf(draw, fresh),
        "BART": lambda draw: peers.bart(draw, fresh),
        "stochtree": lambda draw: peers.stochtree(draw, fresh),
        "EconML forest": lambda draw: peers.econml_forest(draw, fresh),
        "EconML S": lambda draw: peers.econml_learner(draw, fresh, kind="s"),
        "EconML X": lambda draw: peers.econml_learner(draw, fresh, kind="x"),
    }
    names, found = [], []
    for name, some in draws():
        names.append(name)
        found.append([judge(map(method, some), some) for method in methods.values()])
    error, coverage, score = np.transpose(found, (2, 1, 0))
    relative_score = score[0] / score[1:5].min(axis=0)
    rows = [
        [
            name,
            *(f"{error[k, d] ** 0.5:.3f} ({coverage[k, d]:.2f})" for k in range(5)),
            *(f"{error[k, d] ** 0.5:.3f}" for k in (5, 6)),
            f"{relative_score[d]:.2f}",
        ]
        for d, name in enumerate(names)
        if name != "fresh"
    ]
    print_table(["RMSE (coverage)", *methods, "Interval score ÷ best peer's"], rows)
    named = np.array(names)
    groups = {
        "All designs": named != "fresh",
        "Published": np.arange(len(names)) < len(designs.PUBLISHED),
        "Reserved": np.char.endswith(named, "(reserved)"),
        "Fresh": named == "fresh",
    }
    measures = [
        ("Squared error ÷ grf's", gmean, error[0] / error[1]),
        ("Squared error ÷ BART's", gmean, error[0] / error[2]),
        ("Squared error ÷ stochtree's", gmean, error[0] / error[3]),
        ("Squared error ÷ best peer's on each", gmean, error[0] / error[1:].min(axis=0)),
        ("Mean coverage", np.mean, coverage[0]),
        ("Least coverage", np.min, coverage[0]),
        ("Interval score ÷ best peer's on each", gmean, relative_score),
    ]
    groups = {name: chosen for name, chosen in groups.items() if chosen.any()}
    rows = [[name, *(f"{pool(v[g]):.2f}" for g in groups.values())] for name, pool, v in measures]
    print_table(["auto", *groups], rows)


def every_estimator():
    """On one draw of each simulated design. `stratified` takes no continuous features."""
    sizes = designs.PUBLISHED | designs.OWN | designs.RESERVED
    for kind in ("discrete", "continuous"):
        chosen = sizes if kind == "discrete" else designs.PUBLISHED | designs.RESERVED
        some = [
            designs.draw(d, rows, 0, continuous=kind != "discrete") for d, rows in chosen.items()
        ]
        rows = []
        for name, entry in ESTIMATORS.items():
            if kind in entry.supports and name != "stratified":
                error, coverage, score = np.transpose([judge([ours(d, name)], [d]) for d in some])
                figures = gmean(error) ** 0.5, coverage.mean(), coverage.min(), gmean(score)
                rows.append([f"`{name}`", *(f"{figure:.3f}" for figure in figures)])
        title = f"{kind.capitalize()} treatment, {len(some)} designs"
        print_table([title, "RMSE", "Mean coverage", "Least coverage", "Interval score"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", action="store_true", help="run the peers again")
    parser.add_argument("--only", choices=["auto", "others"])
    arguments = parser.parse_args()
    if arguments.only != "others":
        beside_peers(arguments.fresh)
    if arguments.only != "auto":
        every_estimator()
