"""The orthogonal forest: `python -m bench.orthogonal [poster|speed|moments|memory] [--fresh]`.

EconML's answers and the forest-nuisance DML's are kept on disk; the first run takes some minutes.
`--fresh` times EconML again.
"""

import argparse
import time
from functools import partial

import joblib
import numpy as np
from matplotlib.figure import Figure

from bench.juice import IMAGES
from bench.orthogonal_peers import econml, paper_settings
from bench.peers import CACHE
from bench.tables import print_table, verdict
from engine.fit import fit
from engine.spec.spec import ModelSpec
from tests.running import Service
from tests.simulations import poster

SUPPORTS, SLOW_SUPPORTS = (1, 5, 10, 20, 30), (1, 10, 30)
SLOW_DRAWS = 3
OURS = "Orthogonal forest"


def model_of(draw, replicates=None, **estimator):
    spec = draw.spec(**estimator) | {"bootstrap": {"replicates": replicates}}
    return fit(draw.frame(), ModelSpec.model_validate(spec)).model


def effects(draw, **estimator):
    return model_of(draw, 0, **estimator).predict(draw.new_features).estimate[0]


def on_residuals(learner, **estimator):
    return partial(effects, learners={"outcome": learner, "treatment": learner}, **estimator)


@joblib.Memory(CACHE, verbose=0).cache
def forest_dml(draw):
    learner = {"type": "random_forest", "trees": 50, "min_leaf": 5}
    return on_residuals(learner, type="dml", basis="polynomial", degree=3, folds=2)(draw)


METHODS = {
    OURS: effects,
    "Causal forest, global lasso": on_residuals("lasso", type="causal_forest"),
    "Cubic DML, lasso": on_residuals("lasso", type="dml", basis="polynomial", degree=3),
}
SLOW_METHODS = {"Cubic DML, forest": forest_dml, "EconML's forest": lambda d: econml(d).estimate}


def rms(errors):
    return np.sqrt(np.mean(np.square(errors)))


def decompose(errors):
    """Bias, variance and error of (draws, points). The mean's own noise is taken off the bias."""
    variance = errors.var(axis=0, ddof=1).mean()
    bias = max(np.mean(errors.mean(axis=0) ** 2) - variance / len(errors), 0)
    return np.sqrt(bias), variance, rms(errors)


def poster_experiment(arguments):
    errors, draws = {}, max(arguments.draws or 5, SLOW_DRAWS)
    for support in SUPPORTS:
        for seed in range(draws):
            draw = poster.poster(seed, support=support)
            slow = SLOW_METHODS if support in SLOW_SUPPORTS and seed < SLOW_DRAWS else {}
            for name, method in (METHODS | slow).items():
                found = method(draw) - draw.truth[0]
                errors.setdefault(name, {}).setdefault(support, []).append(found)
    parts = {
        name: {support: decompose(np.array(found)) for support, found in each.items()}
        for name, each in errors.items()
    }
    print(f"Error (bias, standard deviation) over {draws} draws; {SLOW_DRAWS} for the last two.\n")
    rows = [[name, *(_cell(each.get(k)) for k in SUPPORTS)] for name, each in parts.items()]
    print_table(["Support size", *SUPPORTS], rows)
    best = [
        min(each[k][2] for n, each in parts.items() if n != OURS and k in each) for k in SUPPORTS
    ]
    ratios = [verdict(parts[OURS][k][2] / b, "≤", 1) for k, b in zip(SUPPORTS, best, strict=True)]
    print_table(["Support size", *SUPPORTS], [["Our error over the best other's (≤ 1)", *ratios]])
    _plot_supports(parts)
    _plot_curves({name: np.array(each[10]) for name, each in errors.items()}, draw)


def _cell(parts):
    return "" if parts is None else f"{parts[2]:.3f} ({parts[0]:.3f}, {parts[1] ** 0.5:.3f})"


def _plot_supports(parts):
    figure = Figure(figsize=(11, 3.8), layout="constrained")
    titles = "Bias", "Variance", "Root mean squared error"
    for index, axes in enumerate(figure.subplots(1, 3)):
        for name, each in parts.items():
            axes.plot(list(each), [values[index] for values in each.values()], "o-", label=name)
        axes.set(title=titles[index], xlabel="Support size", ylim=(0, None))
    figure.legend(*axes.get_legend_handles_labels(), loc="outside lower center", ncols=5)
    figure.savefig(IMAGES / "orthogonal-support.png", dpi=100)


def _plot_curves(errors, draw):
    figure = Figure(figsize=(13, 3), layout="constrained")
    x, truth = draw.new_features[:, 0], draw.truth[0]
    panels = figure.subplots(1, len(errors), sharey=True)
    for index, (axes, (name, found)) in enumerate(zip(panels, errors.items(), strict=True)):
        band = truth + found.min(axis=0), truth + found.max(axis=0)
        axes.fill_between(x, *band, color=f"C{index}", alpha=0.3, lw=0)
        axes.plot(x, truth + found.mean(axis=0), color=f"C{index}")
        axes.plot(x, truth, "k--", lw=1)
        axes.set(title=name, xlabel="x")
    panels[0].set_ylabel("Effect (dashed: the truth)")
    figure.savefig(IMAGES / "orthogonal-curves.png", dpi=100)


def speed(arguments):
    """One thread each. Our side is timed over HTTP, best of three."""
    draw, rows = poster.poster(0), []
    peer, paper = econml(draw, arguments.fresh), paper_settings(draw)
    peer_error = rms(peer.estimate - draw.truth[0])
    print(
        f"EconML at the paper's settings: fit {peer.fit_seconds:.1f} s, "
        f"{peer.row_seconds * 1e3:.1f} ms a row, error {peer_error:.3f}\n"
    )
    cases = [
        ("Paper's settings", paper, 20, 1000, 10_000),
        ("Defaults", {}, 5, 1000, 10_000),
        ("Paper's settings, query", paper | {"local": "query"}, 20, 10, 200),
        ("Defaults, query", {"local": "query"}, 5, 10, 200),
    ]
    with Service(threads=1, job_niceness=0) as service:
        dataset = service.upload(draw.frame())
        for name, options, fit_target, row_target, count in cases:
            jobs = [service.fit(dataset=dataset, **draw.spec(**options)) for _ in range(3)]
            seconds = min(job["seconds"] for job in jobs)
            ask = partial(service.predict, jobs[-1]["model"])
            found = ask(columns={"x": draw.new_features[:, 0]})["effects"][0]["estimate"]
            batch = {"x": np.random.default_rng(0).random(count)}
            each = min(_seconds(partial(ask, columns=batch)) for _ in range(3)) / count
            rows.append(
                [
                    name,
                    f"{seconds:.2f} s",
                    f"{verdict(peer.fit_seconds / seconds, '≥', fit_target, '×')} ({fit_target}×)",
                    f"{each * 1e6:,.1f} µs",
                    f"{verdict(peer.row_seconds / each, '≥', row_target, '×')} ({row_target:,}×)",
                    verdict(rms(found - draw.truth[0]), "≤", peer_error),
                ]
            )
    gain = "Against EconML (target)"
    print_table(["", "Fit", gain, "A row with its interval", gain, "Error"], rows)


def _seconds(work):
    start = time.perf_counter()
    work()
    return time.perf_counter() - start


def moments(arguments):
    """5,000 rows with 50 confounders. `query` is judged on every fifth point, as is its rival."""
    designs = {
        "Continuous": poster.poster,
        "Continuous, steps": partial(poster.poster, effect=poster.steps),
        "Two arms": poster.arms,
        "Instrument": poster.instrument,
        "0/1 instrument and treatment": partial(poster.instrument, binary=True),
        "Quantiles 0.1, 0.5, 0.9": poster.quantiles,
    }
    rows, draws = [], arguments.draws or 5
    for name, design in designs.items():
        stored, queried, covered, widths = [], [], [], []
        for seed in range(100, 100 + draws):
            draw = design(seed, width=50)
            model = model_of(draw)
            found = model.predict(draw.new_features)
            stored.append(found.estimate - draw.truth)
            covered.append((found.lower <= draw.truth) & (draw.truth <= found.upper))
            widths.append(found.upper - found.lower)
            query = model_of(draw, 0, local="query", min_leaf=model.details["min_leaf"])
            queried.append(query.predict(draw.new_features[::5]).estimate - draw.truth[:, ::5])
        ratio = verdict(rms(np.array(stored)[..., ::5]) / rms(queried), "≤", 1.1)
        coverage = ", ".join(verdict(each, "≥", 0.9) for each in np.mean(covered, axis=(0, 2)))
        rows.append([name, f"{rms(stored):.3f}", ratio, coverage, f"{np.mean(widths):.2f}"])
    header = ["Error", "Over `query`'s (≤ 1.1)", "Coverage of 95% (≥ 0.9)", "Width"]
    print_table([f"{draws} draws", *header], rows)


def memory(_):
    draw = poster.poster(0, 100_000, 200)
    with Service(job_niceness=0) as service:
        job = service.fit(dataset=service.upload(draw.frame()), **draw.spec())
        found = service.predict(job["model"], columns={"x": draw.new_features[:, 0]})["effects"]
    peak = verdict(job["peak_memory"] / 1e9, "≤", 4, " GB")
    error = rms(found[0]["estimate"] - draw.truth[0])
    row = ["100,000 rows × 200 confounders", f"{job['seconds']:.1f} s", peak, f"{error:.3f}"]
    print_table(["", "Fit", "Peak memory (≤ 4 GB)", "Error"], [row])


if __name__ == "__main__":
    parts = {"poster": poster_experiment, "speed": speed, "moments": moments, "memory": memory}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("part", nargs="?", choices=parts, help="all, if left out")
    parser.add_argument("--fresh", action="store_true")
    parser.add_argument("--draws", type=int)
    chosen = parser.parse_args()
    IMAGES.mkdir(exist_ok=True)
    for name in [chosen.part] if chosen.part else parts:
        parts[name](chosen)
