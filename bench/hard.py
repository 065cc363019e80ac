"""python -m bench.hard [--only CASE ...]. The tests run the same cases on fewer seeds."""

import argparse

import numpy as np
from joblib import Parallel, delayed

from bench.tables import print_table
from tests.simulations.hard import SEEDS

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--only", nargs="+", choices=[case.__name__ for case in SEEDS])
parser.add_argument("--seeds", type=int)
parser.add_argument("--estimator")
options, rows = parser.parse_args(), []
spec = {"estimator": options.estimator} if options.estimator else {}
for case, seeds in SEEDS.items():
    if case.__name__ in (options.only or [case.__name__]):
        found = Parallel(-1)(delayed(case)(seed, **spec) for seed in range(options.seeds or seeds))
        for name in found[0]:
            values = np.array([each[name] for each in found], float)
            figures = (f"{pool(values):.4g}" for pool in (np.mean, np.min, np.max))
            rows.append([f"`{case.__name__}`", len(found), name, *figures])
print_table(["Case", "Seeds", "Measure", "Mean", "Least", "Most"], rows)
