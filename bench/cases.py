"""The long forms of the cases in tests/engine/estimators/test_cases.py.

python -m bench.cases [--seeds 200] [--estimators dml causal_forest ...]
"""

import argparse
import itertools

import numpy as np

from bench.tables import print_table
from tests.simulations.cases import (
    average_coverage,
    base,
    continuous,
    false_alarms,
    fitted,
    scoring_memory,
)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=200)
    parser.add_argument("--estimators", nargs="+", default=["dml"])
    asked = parser.parse_args()
    rows = []
    for name, design in itertools.product(asked.estimators, (base, continuous)):
        covered, width = average_coverage(design, name, 1000, asked.seeds)
        later = average_coverage(design, name, 4000, max(2, asked.seeds // 20))[1]
        rows.append([name, design.__name__, f"{covered:.3f}", f"{later / width:.2f}"])
    print_table(["Average effect", "Data", "Coverage (0.95)", "Width at 4× the rows (0.5)"], rows)
    rows = [[name, *np.round(false_alarms(name, asked.seeds), 3)] for name in asked.estimators]
    print_table(["No effect", "Heterogeneity claimed (0.05)", "Intervals without 0 (0.05)"], rows)
    rows = []
    for trees in (40, 400):
        model = fitted(base(), {"type": "causal_forest", "trees": trees})
        rows.append([trees, *(scoring_memory(model, size) // size for size in (10**5, 10**6))])
    print_table(["Trees", "Bytes a row at 100,000 rows (flat)", "At 1,000,000"], rows)


if __name__ == "__main__":
    main()
