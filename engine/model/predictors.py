"""Functions from inputs to (rows, outputs): a few primitives, and the ways to combine them.

No sum here depends on how many rows come together, so one row equals the batch to the last bit.
"""

from collections.abc import Sequence
from typing import Any, Protocol

import numpy as np
from scipy.special import expit

from engine.core.arrays import Bins, Floats, Ints
from engine.core.kernel import kernel
from engine.model.inputs import Inputs, Widths
from engine.model.parts import expect, expect_within, part, require
from engine.model.terms import Terms
from engine.model.trees import Trees, find_leaves

_BLOCK = 256


class Predictor(Protocol):
    @property
    def outputs(self) -> int: ...

    @property
    def cost(self) -> float:
        """Rough microseconds per row."""

    def __call__(self, inputs: Inputs) -> Floats: ...

    def check(self, widths: Widths) -> None: ...


@part
class TreeSum:
    """Each tree adds its leaf's value to one output."""

    trees: Trees
    values: Floats  # per leaf
    output: Ints  # per tree
    bias: Floats  # per output

    @property
    def outputs(self) -> int:
        return len(self.bias)

    @property
    def cost(self) -> float:
        return 0.01 * len(self.output)

    def __call__(self, inputs: Inputs) -> Floats:
        shape = self.trees
        return _sum_leaves(
            shape.nodes, shape.roots, shape.sets, inputs.bins, self.values, self.output, self.bias
        )

    def check(self, widths: Widths) -> None:
        require(isinstance(self.trees, Trees), "trees are missing")
        self.trees.check(widths)
        expect(self.values, np.float64, self.trees.leaves)
        expect(self.output, np.int64, len(self.trees.roots))
        expect(self.bias, np.float64, None)
        expect_within(self.output, 0, self.outputs)


@part
class Affine:
    """Coefficients on another predictor's outputs: a basis, or a layer of a network."""

    inner: Predictor
    weights: Floats  # (inner outputs, outputs)
    bias: Floats

    @staticmethod
    def of(inner: Predictor, weights: Floats, bias: Floats | float = 0.0) -> "Affine":
        """From a matrix of weights, or a vector for one output."""
        matrix = np.array(weights[:, None] if weights.ndim == 1 else weights, float, order="C")
        return Affine(inner, matrix, bias + np.zeros(matrix.shape[1]))

    @property
    def outputs(self) -> int:
        return len(self.bias)

    @property
    def cost(self) -> float:
        return self.inner.cost + 0.0003 * self.weights.size

    def __call__(self, inputs: Inputs) -> Floats:
        if isinstance(self.inner, Terms) and len(self.bias) == 1:
            return self.inner.sum(inputs, self.weights, self.bias[0])
        return multiply(self.inner(inputs), self.weights, self.bias)

    def check(self, widths: Widths) -> None:
        self.inner.check(widths)
        expect(self.bias, np.float64, None)
        expect(self.weights, np.float64, self.inner.outputs, self.outputs)


_LINKS: dict[str, Any] = {
    "logistic": expit,
    "rectifier": lambda values: np.maximum(values, 0),
    "cosine": np.cos,
}


@part
class Link:
    inner: Predictor
    function: str

    @property
    def outputs(self) -> int:
        return self.inner.outputs

    @property
    def cost(self) -> float:
        return self.inner.cost + 0.01 * self.outputs

    def __call__(self, inputs: Inputs) -> Floats:
        return _LINKS[self.function](self.inner(inputs))

    def check(self, widths: Widths) -> None:
        self.inner.check(widths)
        require(self.function in _LINKS, "an unknown link")


@part
class Fixed:
    """A predictor whose last, 0/1 columns are held at given values."""

    inner: Predictor
    indicators: Floats

    @property
    def outputs(self) -> int:
        return self.inner.outputs

    @property
    def cost(self) -> float:
        return self.inner.cost

    def __call__(self, inputs: Inputs) -> Floats:
        return self.inner(inputs.extended(self.indicators))

    def check(self, widths: Widths) -> None:
        expect(self.indicators, np.float64, None)
        added = len(self.indicators)
        self.inner.check(Widths(widths.values + added, widths.bins + added))


@part
class Sum:
    parts: tuple[Predictor, ...]
    weights: Floats  # (parts, outputs)

    @staticmethod
    def of(parts: Sequence[Predictor], weights: Sequence[float] | Floats) -> "Sum":
        """With one weight for each part."""
        return Sum(tuple(parts), np.outer(weights, np.ones(parts[0].outputs)))

    @property
    def outputs(self) -> int:
        return self.weights.shape[1]

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.parts)

    def __call__(self, inputs: Inputs) -> Floats:
        total = self.parts[0](inputs) * self.weights[0]
        for index in range(1, len(self.parts)):
            total += self.parts[index](inputs) * self.weights[index]
        return total

    def check(self, widths: Widths) -> None:
        expect(self.weights, np.float64, len(self.parts), None)
        _check_alike(self.parts, widths, self.outputs)


@part
class Blend:
    """Of the parts (share, first, second): share × first + (1 − share) × second."""

    parts: tuple[Predictor, ...]

    @property
    def outputs(self) -> int:
        return self.parts[0].outputs

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.parts)

    def __call__(self, inputs: Inputs) -> Floats:
        share, first, second = (each(inputs) for each in self.parts)
        return second + share * (first - second)

    def check(self, widths: Widths) -> None:
        require(len(self.parts) == 3, "a blend needs three parts")
        _check_alike(self.parts, widths, self.outputs)


@part
class Columns:
    """The parts' outputs side by side."""

    parts: tuple[Predictor, ...]

    @property
    def outputs(self) -> int:
        return sum(each.outputs for each in self.parts)

    @property
    def cost(self) -> float:
        return sum(each.cost for each in self.parts)

    def __call__(self, inputs: Inputs) -> Floats:
        return np.concatenate([each(inputs) for each in self.parts], axis=1)

    def check(self, widths: Widths) -> None:
        require(self.parts, "no columns")
        for each in self.parts:
            each.check(widths)


@part
class Picked:
    """Another predictor's outputs, reordered or repeated."""

    inner: Predictor
    columns: Ints

    @property
    def outputs(self) -> int:
        return len(self.columns)

    @property
    def cost(self) -> float:
        return self.inner.cost + 0.001 * self.outputs

    def __call__(self, inputs: Inputs) -> Floats:
        return self.inner(inputs).take(self.columns, axis=1)

    def check(self, widths: Widths) -> None:
        self.inner.check(widths)
        expect(self.columns, np.int64, None)
        expect_within(self.columns, 0, self.inner.outputs)


def _check_alike(parts: Sequence[Predictor], widths: Widths, outputs: int) -> None:
    require(parts, "nothing to combine")
    for each in parts:
        each.check(widths)
        require(each.outputs == outputs, "parts differ in width")


def constant(values: Floats, columns: int) -> Affine:
    """The same outputs for every row of inputs that have this many columns of values."""
    return Affine.of(Terms.of([], np.ones((4, columns))), np.empty((0, len(values))), values)


@kernel
def _sum_leaves(
    nodes: Ints, roots: Ints, sets: Bins, bins: Bins, values: Floats, output: Ints, bias: Floats
) -> Floats:
    out = np.empty((len(bins), len(bias)))
    for row in range(len(bins)):
        for index in range(len(bias)):
            out[row, index] = bias[index]
    for start in range(0, len(bins), _BLOCK):
        for first in range(0, len(roots), _BLOCK):
            found = find_leaves(
                nodes, roots[first : first + _BLOCK], sets, bins[start : start + _BLOCK]
            )
            for tree in range(len(found)):
                target = np.uint64(output[first + tree])
                for row in range(found.shape[1]):
                    out[np.uint64(start + row), target] += values[found[tree, row]]
    return out


@kernel
def multiply(left: Floats, weights: Floats, bias: Floats) -> Floats:
    """left @ weights + bias. BLAS would round a single row differently from a batch."""
    out = np.empty((len(left), len(bias)))
    for row in range(len(left)):
        for index in range(len(bias)):
            out[row, index] = bias[index]
        for inner in range(len(weights)):
            value = left[row, inner]
            if value != 0:
                for index in range(len(bias)):
                    out[row, index] += value * weights[inner, index]
    return out
