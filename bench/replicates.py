"""Fits with N bootstrap replicates, over HTTP, beside EconML with LightGBM and the same N.

python -m bench.replicates [--rows 5000 100000] [--replicates 20] [--threads 2] [--fresh]
python -m bench.replicates --memory
"""

import argparse
import time

import joblib
import numpy as np

from bench.peers import Answer, econml_model, kept
from bench.tables import print_table, verdict
from tests.running import Service
from tests.simulations import designs

NAMES = ("s_learner", "t_learner", "x_learner", "r_learner", "dr_learner")
WIDTH = 20


@kept
def econml_bootstrap(draw, name, replicates, threads):
    """Replicates run in threads on one-thread learners, which spares it starting processes."""
    from econml.inference import BootstrapInference

    model = econml_model(name)
    inference = BootstrapInference(replicates, n_jobs=threads)
    with joblib.parallel_config("threading"):
        start = time.perf_counter()
        model.fit(draw.outcome, draw.treatment, X=draw.features, inference=inference)
        seconds = time.perf_counter() - start
        new = draw.new_features
        return Answer(model.effect(new), *model.effect_interval(new), seconds)


def ours(service, dataset, draw, name, replicates):
    spec = draw.spec(estimator=name, bootstrap={"replicates": replicates})
    job = service.fit(dataset=dataset, **spec)
    columns = draw.new_frame().to_dict(as_series=False)
    (effect,) = service.predict(job["model"], columns=columns)["effects"]
    bounds = (np.array(effect[key]) for key in ("estimate", "lower", "upper"))
    return Answer(*bounds, job["seconds"]), job["peak_memory"]


def speed(service, asked):
    found = []
    for rows in asked.rows:
        draw = designs.draw(designs.nie_wager_b, rows, 0, width=WIDTH)
        dataset = service.upload(draw.frame())
        for name in asked.estimators:
            own = ours(service, dataset, draw, name, asked.replicates)[0]
            peer = econml_bootstrap(
                draw, asked.fresh, name=name, replicates=asked.replicates, threads=asked.threads
            )
            errors = own.squared_error(draw.truth), peer.squared_error(draw.truth)
            found.append(
                [
                    f"{name}, {rows:,} rows",
                    f"{own.seconds:.2f} ({peer.seconds:.2f})",
                    verdict(peer.seconds / own.seconds, "≥", 3, "×"),
                    f"{verdict(errors[0], '≤', errors[1])} ({errors[1]:.3g})",
                    f"{own.coverage(draw.truth):.2f} ({peer.coverage(draw.truth):.2f})",
                ]
            )
    title = f"{asked.replicates} replicates, {asked.threads} threads"
    print_table([title, "Seconds (EconML)", "Faster (≥ 3×)", "Squared error", "Coverage"], found)


def memory(service, asked):
    draw, found = designs.draw(designs.nie_wager_b, 1_000_000, 0, width=WIDTH), []
    dataset = service.upload(draw.frame())
    for name in asked.estimators:
        own, peak = ours(service, dataset, draw, name, asked.replicates)
        error = f"{own.squared_error(draw.truth):.2g}"
        found.append([name, f"{own.seconds:.1f}", verdict(peak / 1e9, "≤", 3, " GB"), error])
    print_table(["1,000,000 × 20", "Seconds", "Peak memory (≤ 3 GB)", "Squared error"], found)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, nargs="+", default=[5000, 100_000])
    parser.add_argument("--estimators", nargs="+", default=NAMES)
    parser.add_argument("--replicates", type=int, default=20)
    parser.add_argument("--threads", type=int, default=2)
    parser.add_argument("--fresh", action="store_true", help="time the peer again")
    parser.add_argument("--memory", action="store_true")
    asked = parser.parse_args()
    with Service(threads=asked.threads, job_niceness=0) as service:
        (memory if asked.memory else speed)(service, asked)


if __name__ == "__main__":
    main()
