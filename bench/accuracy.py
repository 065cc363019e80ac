"""Error and coverage against the truth: `auto` beside the peers, then every other estimator.

python -m bench.accuracy [--fresh] [--only auto|others]

IHDP and the design over real covariates need CATE_TEST_DATA. The peers take about half an hour the
first time, and are then kept.
"""

import argparse
import os
from pathlib import Path

import numpy as np
from scipy.stats import gmean

from bench import designs, peers
from bench.tables import print_table, verdict
from engine.fit import fit
from engine.spec.registry import ESTIMATORS
from engine.spec.spec import ModelSpec

SEEDS = (0, 1)


def draws():
    """Each design's name and draws."""
    for design, rows in (designs.PUBLISHED | designs.OWN | designs.RESERVED).items():
        mark = " (reserved)" * (design in designs.RESERVED)
        yield design.__name__ + mark, [designs.draw(design, rows, seed) for seed in SEEDS]
    if folder := os.environ.get("CATE_TEST_DATA"):
        yield "savings (reserved)", [designs.savings(Path(folder), seed) for seed in SEEDS]
        yield "ihdp", [designs.ihdp(Path(folder), number) for number in range(1, 11)]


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
    relative_score = score[0] / score[1:4].min(axis=0)
    rows = [
        [
            name,
            *(f"{error[k, d] ** 0.5:.3f} ({coverage[k, d]:.2f})" for k in range(4)),
            *(f"{error[k, d] ** 0.5:.3f}" for k in (4, 5)),
            f"{relative_score[d]:.2f}",
        ]
        for d, name in enumerate(names)
    ]
    print_table(["RMSE (coverage)", *methods, "Interval score ÷ best peer's"], rows)
    groups = [np.arange(len(names)), np.arange(5), np.flatnonzero(["reserved" in n for n in names])]
    measures = [
        ("Squared error ÷ grf's", gmean, error[0] / error[1], "≤", 0.42),
        ("Squared error ÷ stochtree's", gmean, error[0] / error[2], "≤", 0.5),
        ("Squared error ÷ best peer's", gmean, error[0] / error[1:].min(axis=0), "≤", 0.6),
        ("Mean coverage", np.mean, coverage[0], "≥", 0.92),
        ("Least coverage", np.min, coverage[0], "≥", 0.85),
        ("Interval score ÷ best peer's", gmean, relative_score, "≤", 0.65),
    ]
    print_table(
        ["auto", "Target", "All designs", "Published", "Reserved"],
        [
            [name, f"{side} {target}", *(verdict(pool(values[g]), side, target) for g in groups)]
            for name, pool, values, side, target in measures
        ],
    )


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
