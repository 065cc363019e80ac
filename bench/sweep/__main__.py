"""python -m bench.sweep [--problems 500] [--reserved] [--estimator auto] [--fix effect=constant]

It needs CATE_TEST_DATA. `--save` keeps the results, and `--against` compares with kept ones.
"""

import argparse
import json
from pathlib import Path

from joblib import Parallel, delayed

from bench.sweep.report import report
from tests.simulations.sweep.measure import measure
from tests.simulations.sweep.problems import RESERVED

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--problems", type=int, default=500)
parser.add_argument("--reserved", action="store_true", help="seeds and tables never tuned on")
parser.add_argument("--estimator", default="auto")
parser.add_argument("--fix", nargs="+", default=[], metavar="FACTOR=LEVEL")
parser.add_argument("--save", type=Path)
parser.add_argument("--against", type=Path)
options = parser.parse_args()

given = {k: int(v) if v.isdigit() else v for k, v in (each.split("=") for each in options.fix)}
seeds = [options.reserved * RESERVED + index for index in range(options.problems)]
results = Parallel(-1)(delayed(measure)(seed, options.estimator, **given) for seed in seeds)
results = [each for each in results if each]
if options.save:
    options.save.write_text(json.dumps(results))
report(results, json.loads(options.against.read_text()) if options.against else ())
