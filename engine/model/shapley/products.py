"""Exact Shapley values for sums of products whose factors each read one feature.

Terms are such products, and so are the leaves of trees. Over independent features, a coalition is
worth the product of its members' factors a and the others' means m. Factor j then gets

    (a_j − m_j) ∫₀¹ Π over k ≠ j of (m_k + t (a_k − m_k)) dt

(Owen 1972). That is a polynomial, which Gauss's rule integrates exactly.
"""

from collections.abc import Callable, Hashable, Iterable
from typing import Any

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.kernel import kernel
from engine.model.inputs import BINS, Inputs
from engine.model.predictors import TreeSum
from engine.model.terms import ONE, Factor, Terms
from engine.model.trees import unpack

# Its factors by feature, and its weight in each effect.
Product = tuple[dict[int, Hashable], Floats]
# From the distinct (feature, factor) pairs, a function that gives their (rows, factors) values.
Reader = Callable[[list[tuple[int, Any]]], Callable[[Inputs], Floats]]
_EVERY_BIN = (1 << BINS) - 1


class Products:
    def __init__(self, products: Iterable[Product], reader: Reader, background: Inputs) -> None:
        places: dict[tuple[int, Hashable], int] = {}
        factors, weights = zip(*products, strict=True)
        members = [places.setdefault(pair, len(places)) for own in factors for pair in own.items()]
        sizes = np.array([len(own) for own in factors])
        self._read = reader(list(places))
        means = self._read(background).mean(axis=0)
        self.base = sum(
            np.prod(means[own]) * weight
            for own, weight in zip(
                np.split(np.array(members, int), sizes.cumsum()), weights, strict=False
            )
        )
        rules = np.zeros((2, sizes.max() // 2 + 2, sizes.max() // 2 + 1))
        for count in range(1, rules.shape[1]):
            nodes, shares = np.polynomial.legendre.leggauss(count)
            rules[:, count, :count] = (nodes + 1) / 2, shares / 2
        features = np.array([feature for feature, _ in places], np.int64)
        starts = np.r_[0, sizes.cumsum()]
        self._table = means, features, np.array(members, np.int64), starts, np.array(weights), rules
        self.cost = 0.005 * float(len(places) + sizes @ sizes)
        self.cells = len(places)

    def add(self, inputs: Inputs, out: Floats) -> None:
        """To (rows, features, effects)."""
        add_shares(np.ascontiguousarray(self._read(inputs)), self._table, out)


def of_terms(terms: Terms, weights: Floats, background: Inputs) -> Products:
    source = np.arange(terms.scaling.shape[1]) if terms.views is None else terms.views[0]

    def product(term: int) -> Product:
        factors: dict[int, Any] = {}
        for own in map(Factor, terms.column[term], terms.kind[term], terms.knot[term]):
            if own.kind != ONE:
                feature = int(source[own.column])
                factors[feature] = (*factors.get(feature, ()), own)
        return factors, weights[term]

    def reader(pairs: list[tuple[int, Any]]) -> Terms:
        return Terms.of([factors for _, factors in pairs], terms.scaling, terms.views)

    return Products(map(product, np.flatnonzero(weights.any(axis=1)).tolist()), reader, background)


def of_trees(trees: TreeSum, weights: Floats, background: Inputs) -> Products:
    """A leaf's factor is the set of bins that reach it, as the bits of an integer."""
    ahead, column, payload, by_set = (each.tolist() for each in unpack(trees.trees.nodes))
    source = background.source.tolist()
    first = np.searchsorted(background.source, np.arange(len(background.labels)))

    def leaves() -> Iterable[Product]:
        waiting: list[tuple[int, dict[int, Any], int]] = [
            (root, {}, output) for root, output in zip(trees.trees.roots, trees.output, strict=True)
        ]
        while waiting:
            node, factors, output = waiting.pop()
            if not ahead[node]:
                yield factors, trees.values[payload[node] - BINS] * weights[output]
                continue
            feature, right = (
                source[column[node]],
                _EVERY_BIN >> payload[node] + 1 << payload[node] + 1,
            )
            if by_set[node]:
                right = int.from_bytes(trees.trees.sets[payload[node]].tobytes(), "little")
            if column[node] != first[feature]:
                # This column has gaps in the last bin, and the feature's first in bin 0.
                right = right & ~1 | right >> BINS - 1
            for step, side in enumerate((~right, right)):
                narrowed = factors | {feature: factors.get(feature, _EVERY_BIN) & side}
                waiting.append((node + ahead[node] + step, narrowed, output))

    def reader(pairs: list[tuple[int, Any]]) -> Callable[[Inputs], Floats]:
        packed = b"".join(bins.to_bytes(BINS // 8, "little") for _, bins in pairs)
        table = np.unpackbits(np.frombuffer(packed, np.uint8), bitorder="little")
        columns, starts = first[[feature for feature, _ in pairs]], BINS * np.arange(len(pairs))
        return lambda inputs: table[starts + inputs.bins[:, columns]].astype(float)

    return Products([({}, trees.bias @ weights), *leaves()], reader, background)


@kernel
def add_shares(
    values: Floats, table: tuple[Floats, Ints, Ints, Ints, Floats, Floats], out: Floats
) -> None:
    means, features, members, starts, weights, rules = table
    mean, gap, before, share = np.empty((4, 2 * rules.shape[1]))
    for row in range(len(values)):
        for product in range(len(weights)):
            start = starts[product]
            size = starts[product + 1] - start
            for k in range(size):
                mean[k] = means[members[start + k]]
                gap[k], share[k] = values[row, members[start + k]] - mean[k], 0.0
            nodes = (size + 1) // 2
            for node in range(nodes):
                t, running = rules[0, nodes, node], rules[1, nodes, node]
                for k in range(size):
                    before[k] = running
                    running *= mean[k] + t * gap[k]
                running = 1.0
                for k in range(size - 1, -1, -1):
                    share[k] += before[k] * running
                    running *= mean[k] + t * gap[k]
            for k in range(size):
                feature = features[members[start + k]]
                # The columns beyond the features are held fixed, and get nothing.
                for effect in range(out.shape[2] if feature < out.shape[1] else 0):
                    out[row, feature, effect] += gap[k] * share[k] * weights[product, effect]
