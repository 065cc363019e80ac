"""Times to event over HTTP, beside grf's causal survival forest: `python -m bench.churn`.

It needs Rscript, with grf installed, on PATH. Both sides get two threads and their defaults.
"""

import argparse
import subprocess
import tempfile
from pathlib import Path

import numpy as np
import polars as pl
from scipy.special import expit

from bench.peers import CACHE
from bench.tables import print_table
from tests.running import Service

WIDTH, HORIZON, NEW_ROWS = 10, 2.0, 2000
NAMES = [f"x{k}" for k in range(WIDTH)]
# From features and the arm: the event's Weibull scale and shape, the mean follow-up, and the chance
# of treatment.
DESIGNS = {
    "A constant hazard ratio": lambda x, t: (2 * np.exp(0.4 * x[0] + 0.35 * t), 1, 4, 0.5),
    "A step in the ratio, confounded": lambda x, t: (
        1.5 * np.exp(0.3 * x[0] + 0.6 * t * (x[1] > 0)),
        1.5,
        3 * np.exp(0.5 * x[0]),
        expit(0.8 * x[0]),
    ),
    "Crossing hazards": lambda x, t: (
        1.5 * np.exp(0.3 * x[0] * x[2] + 0.4 * t * x[1]),
        1.6 - 0.8 * t,
        3 * np.exp(0.4 * x[1] - 0.4 * t),
        0.5,
    ),
    "A curved effect, heavy censoring": lambda x, t: (
        2 * np.exp(0.3 * np.abs(x[0]) + 0.5 * t * np.sin(1.5 * x[1])),
        1.2,
        1.5 * np.exp(0.5 * (x[2] > 0)),
        expit(0.5 * x[2]),
    ),
    "An interaction, few treated": lambda x, t: (
        np.exp(0.2 * x[:5].sum(axis=0) + 0.9 * t * expit(2 * x[0]) * (x[3] < 0.5)),
        0.8,
        4 * np.exp(0.3 * x[3]),
        expit(x[1] - 1),
    ),
}


def draw(design, rows, seed):
    """The table, new rows, and their effects on the mean time."""
    rng = np.random.default_rng(seed)
    x, new = rng.normal(size=(WIDTH, rows)), rng.normal(size=(WIDTH, NEW_ROWS))
    t = 1 * (rng.random(rows) < design(x, 0)[3])
    scale, shape, follow_up, _ = design(x, t)
    time, until = (
        scale * rng.exponential(size=rows) ** (1 / shape),
        follow_up * rng.exponential(size=rows),
    )
    seen = {"t": t, "time": np.minimum(time, until), "event": 1 * (time <= until)}
    grid = (np.arange(400)[:, None] + 0.5) * HORIZON / 400
    means = [
        HORIZON * np.exp(-((grid / s) ** k)).mean(axis=0)
        for s, k, *_ in (design(new, 0), design(new, 1))
    ]
    return (
        pl.DataFrame(x.T, NAMES).with_columns(**seen),
        pl.DataFrame(new.T, NAMES),
        means[1] - means[0],
    )


def grf(table, new, key):
    """Its effects and seconds, kept on disk."""
    if not (path := CACHE / f"survival-{key}.csv").exists():
        with tempfile.TemporaryDirectory() as folder:
            table.write_csv(f"{folder}/train.csv")
            new.write_csv(f"{folder}/new.csv")
            script = Path(__file__).with_name("grf_survival.R")
            subprocess.run(
                ["Rscript", script, folder, str(HORIZON)], check=True, capture_output=True
            )
            CACHE.mkdir(exist_ok=True)
            path.write_bytes(Path(folder, "found.csv").read_bytes())
    found = pl.read_csv(path)
    return found["estimate"].to_numpy(), found["seconds"][0]


def measure(service, at, rows, seed):
    table, new, truth = draw(list(DESIGNS.values())[at], rows, seed)
    outcome = {"column": "time", "event": "event", "horizon": HORIZON}
    job = service.fit(dataset=service.upload(table), outcome=outcome, treatment="t", features=NAMES)
    (ours,) = service.predict(job["model"], columns=new.to_dict(as_series=False))["effects"]
    theirs, seconds = grf(table, new, f"{at}-{rows}-{seed}")
    errors = [np.mean((each - truth) ** 2) for each in (ours["estimate"], theirs)]
    return (
        *errors,
        job["seconds"],
        seconds,
        np.mean((ours["lower"] <= truth) & (truth <= ours["upper"])),
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--rows", type=int, default=5000)
    parser.add_argument("--seeds", type=int, default=2)
    asked, lines = parser.parse_args(), []
    with Service(threads=2) as running:
        for place, name in enumerate(DESIGNS):
            found = [measure(running, place, asked.rows, seed) for seed in range(asked.seeds)]
            ours, theirs, fast, slow, covered = np.mean(found, axis=0)
            lines.append(
                [
                    name,
                    f"{ours / theirs:.2f}",
                    f"{fast:.1f} s",
                    f"{slow:.0f} s",
                    f"{slow / fast:.0f}×",
                    f"{covered:.0%}",
                ]
            )
    print_table(["Design", "Squared error ÷ grf's", "Ours", "grf", "Faster", "Rows covered"], lines)
