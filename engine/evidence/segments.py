"""Readable kinds of row whose effects differ: found on half the rows, measured on the rest."""

from contextlib import suppress

import numpy as np

from engine.core.arrays import Floats
from engine.core.errors import LimitError
from engine.core.resample import some_rows
from engine.core.sampling import Json
from engine.designs.design import Design
from engine.evidence.averages import Groups
from engine.forest.bags import growth
from engine.forest.exact import tree_of_means
from engine.forest.rules import describe_rule, leaf_paths

# Two conditions can be said in one breath, and a twentieth of the rows is worth a decision.
_DEPTH, _LEAST_SHARE, _LEAST_ROWS = 2, 0.05, 30
_SHAPING_ROWS = 50_000
_MOST_EFFECTS = 12


def segments(design: Design, pilot: Floats) -> list[Json]:
    """Per effect that has any: its `groups`, and the `p_value` against their having one effect."""
    fitter, sample, found = design.fitter, design.sample, []
    random = fitter.run.random("segments")
    finding, scores = sample.units.half(random), next(design.estimands(pilot))[1]
    tasks = fitter.effect_tasks(*(each[:, :_MOST_EFFECTS] for each in design.signal(pilot)))
    for effect, (task, name) in enumerate(zip(tasks, sample.effect_names, strict=False), start=1):
        own = task.take(some_rows(task.among(finding), _SHAPING_ROWS, random))
        limits = growth(own.inputs, max(_LEAST_ROWS, int(_LEAST_SHARE * own.inputs.rows)), _DEPTH)
        tree = tree_of_means(own.inputs, own.target[:, None], own.weight, 0.05, limits)
        leaf = tree.find(task.inputs.bins)[0].astype(np.int64)
        present, group = np.unique(np.where(finding, tree.leaves, leaf), return_inverse=True)
        if tree.leaves == 1 or len(present) <= tree.leaves:
            continue
        with suppress(LimitError):
            groups = Groups(group, sample.sampling)
            averages = groups.averages(scores, effect)
            averages.reliable[-1] = False
            lifts = groups.lifts(scores, averages, effect)
            entries = [
                describe_rule(path, fitter.binning, fitter.columns)
                | {"share": float(sample.sampling.share @ (leaf == at))}
                | averages.combine(np.eye(groups.count)[at])
                | (lifts[at] if scores.amounts else {})
                for at, path in leaf_paths(tree).items()
            ]
            found.append(
                {"treatment": name, "p_value": averages.equal_p_value(), "groups": entries}
            )
    return found
