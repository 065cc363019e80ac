"""The weighted lasso and its logistic form, by coordinate descent on a working set.

It minimises Σ weight_i loss(target_i, linear_i) + Σ penalty_j |b_j|, where linear_i is an offset
plus design_i · b, and the loss is half the squared error or the negative log likelihood. There is
no special intercept: the design has a column of ones.

A round is one pass over all columns for the gradient, then descent on the Gram matrix of the few
columns that are in use or want to be. The gradient decides when to stop, so the Gram matrix only
has to be roughly right, and both are summed in float32.
"""

import math

import numpy as np

from engine.core.arrays import Array, Floats, Ints
from engine.core.kernel import kernel

_ROUNDS = 40
_SWEEPS = 300
# Correlated columns all look useful until one of them is in, so only the best enter at once.
_ENTERING = 32
# In log odds. The quadratic says little about the loss further away.
_LONGEST_STEP = 4.0


@kernel
def expected(linear: float, logistic: bool) -> float:
    return 1 / (1 + math.exp(-linear)) if logistic else linear


@kernel
def lasso(
    design: Array,
    rows: Array,
    target: Floats,
    weight: Floats,
    penalty: Floats,
    logistic: bool,
    precision: float,
    coefficients: Floats,
    linear: Floats,
) -> None:
    """Improve `coefficients` and `linear` in place, from whatever they hold: a warm start.

    `design` is float32. `target`, `weight` and `linear` follow its uint32 `rows`. It stops when no
    gradient is further from its optimal value than `precision` times the column's penalty.
    """
    count, width = len(rows), design.shape[1]
    pull, curvature = np.empty(count, np.float32), np.empty(count, np.float32)
    gradient, excess = np.empty(width, np.float32), np.empty(width)
    for _ in range(_ROUNDS):
        for i in range(count):
            mean = expected(linear[i], logistic)
            error = target[i] - mean
            pull[i] = weight[i] * error
            # A row that is confidently wrong has no curvature, and would send Newton far away.
            curvature[i] = weight[i] * (max(mean * (1 - mean), abs(error) / 20) if logistic else 1)
        _add_rows(design, rows, pull, gradient)
        if _violations(gradient, coefficients, penalty, excess) <= precision:
            return
        working = _working_set(coefficients, excess)
        block, gram = _gram(design, rows, working, curvature)
        step = _descend(gram, gradient, working, coefficients, penalty, precision / 2)
        _advance(block, working, step, logistic, coefficients, linear)


@kernel
def _add_rows(matrix: Array, rows: Array, factors: Array, total: Array) -> None:
    """Σ factor × row, for the first columns. Unlike a dot product, this order compiles to SIMD."""
    for j in range(len(total)):
        total[j] = 0
    whole = len(rows) - len(rows) % 4
    for i in range(0, whole, 4):
        a, b, c, d = rows[i], rows[i + 1], rows[i + 2], rows[i + 3]
        p, q, r, s = factors[i], factors[i + 1], factors[i + 2], factors[i + 3]
        for j in range(len(total)):
            total[j] += (p * matrix[a, j] + q * matrix[b, j]) + (
                r * matrix[c, j] + s * matrix[d, j]
            )
    for i in range(whole, len(rows)):
        for j in range(len(total)):
            total[j] += factors[i] * matrix[rows[i], j]


@kernel
def _violations(gradient: Array, coefficients: Floats, penalty: Floats, excess: Floats) -> float:
    """How far each column is from the optimality conditions, in penalties; and the worst."""
    worst = 0.0
    for j in range(len(gradient)):
        ratio = gradient[j] / penalty[j]
        if coefficients[j] == 0:
            excess[j] = abs(ratio) - 1
        else:
            excess[j] = abs(ratio - math.copysign(1.0, coefficients[j]))
        worst = max(worst, excess[j])
    return worst


@kernel
def _working_set(coefficients: Floats, excess: Floats) -> Ints:
    working = np.empty(len(excess), np.int64)
    used, worst = 0, 0.0
    for j in range(len(excess)):
        if coefficients[j] != 0:
            working[used] = j
            used += 1
        else:
            worst = max(worst, excess[j])
    size, bar = used, 0.0
    for _ in range(12):
        size = used
        for j in range(len(excess)):
            if coefficients[j] == 0 and excess[j] > bar:
                working[size] = j
                size += 1
        if size - used <= max(_ENTERING, used):
            break
        bar += (worst - bar) / 8
    return working[:size]


@kernel
def _gram(design: Array, rows: Array, working: Ints, curvature: Array) -> tuple[Array, Array]:
    """The working columns of these rows, and their weighted cross-products."""
    count, size = len(rows), len(working)
    padded = (size + 7) // 8 * 8
    block = np.zeros((count, padded), np.float32)
    places = np.empty(count, np.uint32)
    for i in range(count):
        places[i] = i
        for k in range(size):
            block[i, k] = design[rows[i], np.uint64(working[k])]
    gram = np.zeros((size, padded), np.float32)
    factors, part = np.empty(256, np.float32), np.empty(padded, np.float32)
    # A few rows at a time stay in the cache for all the columns.
    for start in range(0, count, len(factors)):
        some = places[start : start + len(factors)]
        for k in range(size):
            for i in range(len(some)):
                factors[i] = curvature[some[i]] * block[some[i], k]
            _add_rows(block, some, factors, part)
            for j in range(padded):
                gram[k, j] += part[j]
    return block, gram


@kernel
def _descend(
    gram: Array,
    gradient: Array,
    working: Ints,
    coefficients: Floats,
    penalty: Floats,
    precision: float,
) -> Floats:
    """The step of the working coefficients that minimises the penalised quadratic."""
    size = len(working)
    step, slope = np.zeros(size), np.empty(size)
    for k in range(size):
        slope[k] = gradient[working[k]]
    for _ in range(_SWEEPS):
        worst = 0.0
        for k in range(size):
            own, bar = np.float64(gram[k, k]), penalty[working[k]]
            now = coefficients[working[k]] + step[k]
            free = now * own + slope[k]
            best = math.copysign(abs(free) - bar, free) / own if abs(free) > bar else 0.0
            if best != now and math.isfinite(best):
                step[k] = best - coefficients[working[k]]
                worst = max(worst, abs(best - now) * own / bar)
                for j in range(size):
                    slope[j] -= (best - now) * gram[k, j]
        if worst <= precision:
            break
    return step


@kernel
def _advance(
    block: Array, working: Ints, step: Floats, logistic: bool, coefficients: Floats, linear: Floats
) -> None:
    change = np.empty(len(linear))
    longest = _LONGEST_STEP
    for i in range(len(linear)):
        total = 0.0
        for k in range(len(step)):
            total += block[i, k] * step[k]
        change[i] = total
        longest = max(longest, abs(total))
    share = _LONGEST_STEP / longest if logistic else 1.0
    for i in range(len(linear)):
        linear[i] += share * change[i]
    for k in range(len(step)):
        coefficients[working[k]] += share * step[k]
