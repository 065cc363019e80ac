"""Calibration over all problems, and under each level of each factor."""

import numpy as np
from scipy.stats import gmean

from bench.tables import print_table
from tests.simulations.sweep.measure import LEVELS
from tests.simulations.sweep.problems import FACTORS
from tests.simulations.sweep.summary import (
    coverage,
    is_far,
    is_unanswered,
    is_wild,
    pooled,
    rows_covered,
)

CLAIMS = {"detected": 0.05, "projection": 0.05, "autoc": 0.025, "better": 0.025}
_COVERED = ("averages", "groups", "policies", "lifts", "group lifts", "row lifts")


def relative_error(results, others):
    """The geometric mean of the ratio of squared errors, where the others got a problem right."""
    right = (each for each in others if not (is_unanswered(each) or is_far(each) or is_wild(each)))
    # Predicting exactly 0 where there is no effect leaves no ratio.
    theirs = {each["seed"]: each["squared_error"] for each in right if each["squared_error"]}
    both = [each for each in results if each["seed"] in theirs and "squared_error" in each]
    return (
        gmean([each["squared_error"] / theirs[each["seed"]] for each in both]) if both else np.nan
    )


def report(results, others=()):
    def row(name, some):
        shares = [coverage(some, key) for key in _COVERED]
        counts = [sum(map(test, some)) for test in (is_far, is_wild, is_unanswered)]
        figures = ["" if np.isnan(s) else f"{s:.1%}" for s in (*shares, *rows_covered(some))]
        ratio = [f"{relative_error(some, others):.2f}"] if others else []
        return [name, len(some), *counts, *figures, *ratio]

    rows = [row("All", results)]
    for factor in ("covariates", *FACTORS):
        for level in sorted({each[factor] for each in results}):
            rows.append(row(f"{factor}: {level}", [r for r in results if r[factor] == level]))
    header = ["Problems", "Count", "Far", "Wild", "Null", *map(str.capitalize, _COVERED)]
    header += [f"Rows at {level}" for level in LEVELS] + ["Squared error ratio"] * bool(others)
    print_table(header, rows)
    claims = [(name, stated, pooled(results, name)) for name, stated in CLAIMS.items()]
    rows = [[name, f"{p:.1%}", f"{sum(made)} of {len(made)}"] for name, p, made in claims]
    print_table(["False claim", "Stated", "Made"], rows)
    for name, test in (("Far", is_far), ("Wild", is_wild), ("Null", is_unanswered)):
        print(f"{name} seeds:", *(each["seed"] for each in results if test(each)))
