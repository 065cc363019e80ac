"""The causal forest and `auto` over HTTP, beside grf: speed, error, memory and scaling.

python -m bench.fits [--fresh] [--only grf|scale|threads|huge]

The data are Nie and Wager's design B with 20 features. Both sides get two threads.
"""

import argparse

import numpy as np

from bench import peers
from bench.tables import print_table, verdict
from engine.spec.registry import ESTIMATORS
from tests.running import Service
from tests.simulations import designs

GB = 2**30


def draw_of(rows):
    return designs.draw(designs.nie_wager_b, rows, seed=7, width=20)


def timed(service, draw, estimator):
    """The finished job, with its model's size and root mean squared error."""
    job = service.fit(dataset=service.upload(draw.frame()), **draw.spec(estimator=estimator))
    found = service.predict(job["model"], columns=draw.new_frame().to_dict(as_series=False))
    error = np.mean((np.array(found["effects"][0]["estimate"]) - draw.truth) ** 2) ** 0.5
    size = len(service.http.get(f"/v1/models/{job['model']}/export").content)
    return job | {"error": error, "size": size}


def beside_grf(service, fresh):
    grf_settings = {"type": "causal_forest", "trees": 2000, "min_leaf": 5}
    cases = [
        ("Causal forest, 2,000 trees, leaf 5", 30_000, grf_settings, 2000, 25, 1.1),
        ("Causal forest, defaults", 30_000, "causal_forest", 2000, 60, 1.0),
        ("`auto`", 4_000, "auto", 2000, 2, 1.0),
        ("`auto` (grf: 200 trees, time × 10)", 100_000, "auto", 200, 10, 1.0),
    ]
    rows, measured = [], set()
    for name, size, estimator, trees, faster, error in cases:
        draw = draw_of(size)
        peer = peers.grf(draw, fresh and size not in measured, trees=trees)
        measured.add(size)
        seconds = peer.seconds * 2000 / trees
        job, peer_error = timed(service, draw, estimator), peer.squared_error(draw.truth) ** 0.5
        rows.append(
            [
                name,
                f"{size:,}",
                f"{job['seconds']:.1f} s",
                f"{seconds:.0f} s",
                f"{verdict(seconds / job['seconds'], '≥', faster, '×')} ({faster}×)",
                f"{job['error']:.3f} / {peer_error:.3f} = "
                f"{verdict(job['error'] / peer_error, '≤', error)} ({error})",
            ]
        )
    print_table(["Fit", "Rows", "Ours", "grf", "Faster (target)", "RMSE ÷ grf's (target)"], rows)


def at_scale(service, cases):
    rows, jobs = [], {}
    for estimator, size, memory in cases:
        job = jobs[estimator, size] = timed(service, draw_of(size), estimator)
        peak = verdict(job["peak_memory"] / GB, "≤", memory, " GB")
        figures = f"{job['seconds']:.1f} s", f"{peak} ({memory})", f"{job['size'] / 2**20:.1f} MB"
        rows.append([f"`{estimator}`", f"{size:,}", *figures, f"{job['error']:.3f}"])
    print_table(["Defaults", "Rows", "Time", "Peak memory (target)", "Model", "RMSE"], rows)
    return jobs


def scaling(service):
    limits = {"causal_forest": 2, "auto": 4}
    jobs = at_scale(service, [(e, n, gb) for e, gb in limits.items() for n in (10**5, 10**6)])
    growth = {e: jobs[e, 10**6]["seconds"] / jobs[e, 10**5]["seconds"] for e in limits}
    rows = [[f"`{name}`", verdict(factor, "≤", 12, "×")] for name, factor in growth.items()]
    print_table(["Defaults", "Time of ten times the rows (12×)"], rows)


def threads(service):
    """Fits on one thread and on two, in turns. Each side's best time counts."""
    every = [name for name in ESTIMATORS if name != "stratified"]
    rows = []
    with Service(threads=1) as single:
        for size, names, turns in ((10**5, every, 3), (10**6, ["auto", "causal_forest"], 1)):
            draw = draw_of(size)
            sides = [(each, each.upload(draw.frame())) for each in (single, service)]
            for name in names:
                spec = draw.spec(estimator=name)
                times = [side.fit(dataset=data, **spec)["seconds"] for side, data in sides * turns]
                one, two = min(times[::2]), min(times[1::2])
                gain = verdict(one / two, "≥", 1.7, "×")
                rows.append([f"`{name}`", f"{size:,}", f"{one:.1f} s", f"{two:.1f} s", gain])
    print_table(["Defaults", "Rows", "One thread", "Two", "Speed-up (1.7×)"], rows)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fresh", action="store_true", help="run grf again: about 7 minutes")
    parser.add_argument(
        "--only", choices=["grf", "scale", "threads", "huge"], help="huge is 10M rows"
    )
    asked = parser.parse_args()
    with Service(threads=2) as running:
        if asked.only in (None, "grf"):
            beside_grf(running, asked.fresh)
        if asked.only in (None, "scale"):
            scaling(running)
        if asked.only in (None, "threads"):
            threads(running)
        if asked.only == "huge":
            at_scale(running, [("causal_forest", 10**7, 16)])
