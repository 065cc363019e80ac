"""Proposing single terms for the smooth model: steps, boxes, and lines that hold on one side.

Curves need many coefficients to follow a jump, and pairs many for a box. A forward search finds
the few such terms that explain most. The sampler then weighs each against the number of its rivals.
"""

from typing import NamedTuple

import numpy as np

from engine.core.arrays import Array, Floats, Ints
from engine.core.kernel import kernel
from engine.learners.basis import Profile
from engine.learners.components import BOXES, PRODUCTS, SLOPES, STEPS, Component, Proposal
from engine.learners.taming import LEAST_ROWS
from engine.learners.task import Task
from engine.model.terms import LINE, STEP_DOWN, STEP_UP, Factor

_MOST_COLUMNS, _MOST_ATOMS, _MOST_RULES = 10, 20, 8
_LABELS = 6
_ROWS_PER_CUT, _MOST_CUTS = 12, 1023
# A χ² under which no term can outweigh its rivals.
_LEAST_GAIN = 9.0
# Evidence of z errors places a step at rank q within about 16 q (1 − q) / z² of the rows. So where
# it is in doubt, at z near 5, a column has about this many places that can be told apart.
_PLACES = 20


class _Part(NamedTuple):
    atom: int
    kind: int
    cut: int  # the last bin below a step


Rule = tuple[_Part, ...]


def promising_rules(task: Task, known: Profile, relevance: Floats) -> Proposal:
    ranked = np.argsort(-relevance, kind="stable")[:_MOST_COLUMNS]
    atoms = [(int(k), term[0]) for k in ranked for term in known.terms[k][:_LABELS]][:_MOST_ATOMS]
    if not atoms or not np.ptp(task.target):
        return Proposal([], {})
    search = _Search(task, known, [factor for _, factor in atoms])
    found = []
    for rule in search.run():
        steps = sum(part.kind != LINE for part in rule)
        if len(rule) + steps > 1:
            kind = STEPS if len(rule) == 1 else (PRODUCTS, SLOPES, BOXES)[steps]
            term = tuple(sorted(map(search.factor, rule)))
            found.append(Component(kind, tuple(sorted(atoms[p.atom][0] for p in rule)), (term,)))
    columns = sum(map(bool, known.terms))
    pairs = columns * (columns + 1) / 2
    rivals = columns * _PLACES, pairs, pairs * 4 * _PLACES, pairs * 4 * _PLACES**2
    return Proposal(found, dict(zip((STEPS, PRODUCTS, SLOPES, BOXES), rivals, strict=True)))


class _Search:
    """Over atoms: lines and 0/1 terms. A 0/1 term is a line that has no steps."""

    def __init__(self, task: Task, known: Profile, atoms: list[Factor]) -> None:
        self.atoms, self.weight = atoms, task.weight / task.weight.sum()
        self.target = task.target - task.mean
        self.values = np.ascontiguousarray(known.basis([(a,) for a in atoms])(task.inputs).T)
        self.bins, self.knots = np.zeros(self.values.shape, np.uint16), []
        for atom, values, bins in zip(atoms, self.values, self.bins, strict=True):
            knots = np.empty(0)
            if atom.kind == LINE and atom.column < len(known.terms):
                order = np.argsort(values)
                ordered = values[order]
                lows = np.unique(ordered[:: max(_ROWS_PER_CUT, len(values) // _MOST_CUTS + 1)])
                ends = np.searchsorted(ordered, lows, "right")
                ends = ends[ends < len(values)]
                knots = (ordered[ends - 1] + ordered[ends]) / 2
                bins[order] = np.repeat(
                    np.arange(len(ends) + 1), np.diff(np.r_[0, ends, len(bins)])
                )
            self.knots.append(knots)
        self.cuts = np.array([len(each) for each in self.knots])

    def factor(self, part: _Part) -> Factor:
        atom = self.atoms[part.atom]
        if part.kind == LINE:
            return atom
        return Factor(atom.column, part.kind, float(self.knots[part.atom][part.cut]))

    def run(self) -> list[Rule]:
        """Add the best rule while one pays. Then each is sought again, given the others."""
        rules: dict[Rule, Floats] = {}
        while len(rules) < _MOST_RULES:
            residual = self._residual(rules)
            parents = [rule[:1] for rule in rules] + [rule[1:] for rule in rules]
            if not (best := self._best(residual, parents)) or best in rules:
                break
            rules[best] = self._column(best)
        for rule in list(rules) if len(rules) > 1 else ():
            del rules[rule]
            if best := self._best(self._residual(rules), [rule[:1], rule[1:]]):
                rules[best] = self._column(best)
        return list(rules)

    def _column(self, rule: Rule) -> Floats:
        found = np.ones(len(self.target))
        for atom, kind, cut in rule:
            found *= (
                self.values[atom] if kind == LINE else (self.bins[atom] > cut) == (kind == STEP_UP)
            )
        return found

    def _residual(self, rules: dict[Rule, Floats]) -> Floats:
        terms = np.array([np.ones(len(self.target)), *rules.values()])
        weighted = terms * self.weight
        return self.target - np.linalg.lstsq(weighted @ terms.T, weighted @ self.target)[0] @ terms

    def _net(self, gain: float, rule: Rule) -> float:
        """Less what its choices would gain on noise."""
        steps = sum(part.kind != LINE for part in rule)
        choices = len(self.atoms) ** (len(rule) - 1) * _PLACES**steps
        return gain - 2 * np.log(choices) if gain > _LEAST_GAIN else -np.inf

    def _best(self, residual: Floats, parents: list[Rule]) -> Rule | None:
        """One factor, or one more on a parent."""
        scaled = residual * np.sqrt(len(residual) / (self.weight @ residual**2 + 1e-300))

        def extended(parent: Rule) -> list[tuple[float, Rule]]:
            given = self._column(parent)
            gains, kinds, cuts = _scan(
                self.values, self.bins, self.cuts, given, self.weight, scaled
            )
            best = np.argsort(-gains)[:2].tolist()
            rules = [(*parent, _Part(atom, int(kinds[atom]), int(cuts[atom]))) for atom in best]
            return [(self._net(gains[rule[-1].atom], rule), rule) for rule in rules]

        tried = extended(())
        firsts = [rule[0] for rule in (*(rule for _, rule in tried), *parents) if rule]
        other = {LINE: LINE, STEP_UP: STEP_DOWN, STEP_DOWN: STEP_UP}
        for part in dict.fromkeys(firsts + [p._replace(kind=other[p.kind]) for p in firsts]):
            tried += extended((part,))
        # The first factor was placed without the second.
        tried += extended(max(tried)[1][1:])
        gain, rule = max(tried)
        return rule if gain > -np.inf else None


@kernel
def _scan(
    values: Floats, bins: Array, cuts: Ints, given: Floats, weight: Floats, residual: Floats
) -> tuple[Floats, Ints, Ints]:
    """Per atom, its best factor on `given`: the squares that it explains, its kind and its cut."""
    rows = np.flatnonzero(given)
    parts = np.empty((len(rows), 4))
    for place, row in enumerate(rows):
        mass = weight[row] * given[row]
        parts[place] = mass * residual[row], mass, mass * given[row], 1.0
    gains, kinds = np.zeros(len(values)), np.full(len(values), LINE)
    places = np.zeros(len(values), np.int64)
    for atom in range(len(values)):
        cells = np.zeros((cuts[atom] + 1, 4))
        product = mean = square = count = 0.0
        for place, row in enumerate(rows):
            value, cell = values[atom, row], bins[atom, row]
            product += parts[place, 0] * value
            mean += parts[place, 1] * value
            square += parts[place, 2] * value * value
            count += value != 0
            for j in range(4):
                cells[cell, j] += parts[place, j]
        gains[atom] = _gain(product, mean, square, count)
        for kind in (STEP_DOWN, STEP_UP):
            product = mean = square = count = 0.0
            for step in range(cuts[atom]):
                cut = step if kind == STEP_DOWN else cuts[atom] - 1 - step
                at = cut + (kind == STEP_UP)
                product, mean = product + cells[at, 0], mean + cells[at, 1]
                square, count = square + cells[at, 2], count + cells[at, 3]
                # A step has to beat the line by what the choice of its place gains on noise.
                gain = _gain(product, mean, square, count)
                if gain > gains[atom] + 2 * np.log(_PLACES) * (kinds[atom] == LINE):
                    gains[atom], kinds[atom], places[atom] = gain, kind, cut
    return gains, kinds, places


@kernel
def _gain(product: float, mean: float, square: float, count: float) -> float:
    variance = square - mean * mean
    return product * product / variance if count >= 4 * LEAST_ROWS and variance > 1e-9 else 0.0
