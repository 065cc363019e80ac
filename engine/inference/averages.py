"""Average effects from doubly robust scores, with a verdict on whether the data support them."""

from dataclasses import dataclass, field
from typing import Any

import numpy as np

from engine.arrays import Floats
from engine.errors import Notice, notice
from engine.inference import overlap
from engine.inference.sandwich import critical_value, degrees_of_freedom, ratio
from engine.inference.scores import effect_scores, has_arm_scores
from engine.nuisance import Nuisances

# Below this unexplained share of its variance, a residual is mostly the learner's error.
_LEAST_VARIATION = 0.005


@dataclass
class Averages:
    entries: list[dict[str, Any]] = field(default_factory=list)
    diagnostics: dict[str, Any] = field(default_factory=dict)
    warnings: list[Notice] = field(default_factory=list)


@dataclass(frozen=True)
class _Average:
    """Σ numerator / Σ denominator over the rows, each with its sampling weight."""

    estimand: str
    effect: int
    numerator: Floats
    denominator: Floats
    effective_size: float
    reliable: bool = True
    clipped_rows: int = 0


def average_effects(
    nuisances: Nuisances, scores: Floats, headline: str, arms: tuple[str, ...]
) -> Averages:
    """Every estimand that applies, the headline first."""
    sample, found = nuisances.sample, Averages()
    if sample.instrument is not None:
        averages = [_local(nuisances, found)]
    elif has_arm_scores(nuisances):
        averages = [a for arm in range(1, len(arms)) for a in _of_arm(nuisances, arm)]
        _report_overlap(nuisances, arms, found)
    else:
        averages = _of_slopes(nuisances, scores, found)
    order = list(dict.fromkeys([headline, *(average.estimand for average in averages)]))
    averages.sort(key=lambda average: order.index(average.estimand))
    found.entries = [_entry(average, nuisances) for average in averages]
    return found


def _entry(average: _Average, nuisances: Nuisances) -> dict[str, Any]:
    sample = nuisances.sample
    numbers = dict.fromkeys(("estimate", "std_error", "lower", "upper"))
    if average.reliable:
        weight = sample.weight
        value, error = ratio(
            weight * average.numerator, weight * average.denominator, sample.clusters
        )
        reach = error * critical_value(0.95, degrees_of_freedom(sample.clusters))
        numbers.update(estimate=value, std_error=error, lower=value - reach, upper=value + reach)
    return {
        "estimand": average.estimand,
        "treatment": sample.effect_names[average.effect],
        **numbers,
        "level": 0.95,
        "reliable": average.reliable,
        "effective_size": average.effective_size,
        "clipped_rows": average.clipped_rows,
    }


def _of_arm(nuisances: Nuisances, arm: int) -> list[_Average]:
    """Each estimand is E[h τ] / E[h] for a tilt h of the propensities.

    Its score is h̃ (μ_t − μ_0) + h × (the inverse-weighted residuals), where h̃ is h plus its
    derivative times (T − e): the arm's own indicator, for the effect on the treated.
    """
    sample, pair = nuisances.sample, [0, arm]
    raw, used = nuisances.raw_propensity[:, pair], nuisances.propensity[:, pair]
    control, treated = nuisances.indicators[:, pair].T
    expected = nuisances.arm_outcomes[:, pair]
    residual = sample.outcome - treated * expected[:, 1] - control * expected[:, 0]
    shares = np.average(nuisances.indicators[:, pair], axis=0, weights=sample.weight)
    share = raw[:, 1] / raw.sum(axis=1)
    ones = np.ones(sample.rows)
    # Per estimand: h̃, the factors on treated and control residuals, and the arms it divides by.
    tilts = {
        "ate": (ones, 1 / used[:, 1], 1 / used[:, 0], [0, 1]),
        "att": (treated, ones, raw[:, 1] / used[:, 0], [0]),
        "atc": (control, raw[:, 0] / used[:, 1], ones, [1]),
        "overlap": (treated * (1 - share) ** 2 + control * share**2, 1 - share, share, []),
    }
    averages = []
    for estimand, (tilt, on_treated, on_control, needed) in tilts.items():
        sizes = [
            overlap.effective_size(sample.weight * factor)
            for factor in (treated * on_treated, control * on_control)
        ]
        reliable = nuisances.known_propensity or overlap.supported(
            raw[:, needed], shares[needed], sample.weight * tilt
        )
        if estimand == "overlap" and not nuisances.known_propensity:
            # Where covariates separate the arms, only misjudged rows at the border carry weight.
            reliable = np.average(tilt, weights=sample.weight) > 0.05 * shares.prod() / shares.sum()
        averages.append(
            _Average(
                estimand,
                arm - 1,
                tilt * (expected[:, 1] - expected[:, 0])
                + (treated * on_treated - control * on_control) * residual,
                tilt,
                sum(sizes),
                bool(reliable and min(sizes) >= 3),
                int(((used > raw)[:, needed].any(axis=1) & (tilt > 0)).sum()),
            )
        )
    return averages


def _report_overlap(nuisances: Nuisances, arms: tuple[str, ...], found: Averages) -> None:
    report = found.diagnostics["overlap"] = overlap.report(
        nuisances.raw_propensity,
        nuisances.propensity,
        nuisances.indicators,
        nuisances.sample.weight,
        arms,
    )
    if nuisances.known_propensity:
        return
    if report["unsupported_share"] > 0.02:
        message = (
            f"{report['unsupported_share']:.0%} of the rows almost never get one of the arms, so "
            "their effects are carried over from other rows. The overlap estimand leaves them out."
        )
        found.warnings.append(notice("poor_overlap", message))
    if report["clipped_rows"]:
        message = f"The estimated propensity of {report['clipped_rows']} rows was clipped."
        found.warnings.append(notice("propensity_clipped", message, count=report["clipped_rows"]))


def _of_slopes(nuisances: Nuisances, scores: Floats, found: Averages) -> list[_Average]:
    """The mean slope, and the one weighted by the treatment's unexplained variance."""
    sample, averages = nuisances.sample, []
    left = nuisances.treatment_residual.var(axis=0) / sample.treatment.var(axis=0)
    found.diagnostics["overlap"] = {
        "treatments": [
            {"treatment": name, "unexplained_variance": float(share)}
            for name, share in zip(sample.effect_names, left, strict=True)
        ]
    }
    for effect, name in enumerate(sample.effect_names):
        lever, reliable = nuisances.lever[:, effect], bool(left[effect] > _LEAST_VARIATION)
        size = overlap.effective_size(sample.weight)
        averages += [
            _Average("ate", effect, scores[:, effect], np.ones(sample.rows), size, reliable),
            _Average(
                "overlap", effect, lever * nuisances.outcome_residual, lever**2, size, reliable
            ),
        ]
        if not reliable:
            message = (
                f"The covariates explain {1 - left[effect]:.2%} of the variance of {name}: too "
                "little is left to show its effect."
            )
            found.warnings.append(notice("poor_overlap", message))
    return averages


def _local(nuisances: Nuisances, found: Averages) -> _Average:
    """The instrument's effect on the outcome over its effect on the treatment."""
    sample = nuisances.sample
    reliable = True
    if sample.binary_instrument and sample.arm is not None:
        assigned = nuisances.assignment
        taken = assigned.variant(outcome=sample.treatment[:, 0].copy())
        taken.raw_propensity = assigned.raw_propensity
        numerator, denominator = effect_scores(assigned)[:, 0], effect_scores(taken)[:, 0]
        strength = np.ones(sample.rows)
        reliable = _of_arm(assigned, 1)[0].reliable
        _report_overlap(assigned, ("instrument 0", "instrument 1"), found)
    else:
        lever = nuisances.instrument_residual
        numerator = lever * nuisances.outcome_residual
        denominator, strength = lever * nuisances.treatment_residual[:, 0], lever**2
    slope, error = ratio(sample.weight * denominator, sample.weight * strength, sample.clusters)
    statistic = min((slope / error) ** 2, 1e12) if error else 1e12
    weak = statistic < overlap.WEAK_F
    found.diagnostics["instrument"] = {
        "first_stage": {"estimate": slope, "std_error": error},
        "f_statistic": statistic,
        "weak": weak,
    }
    if weak:
        message = (
            f"The instrument hardly moves the treatment (F = {statistic:.1f}, under "
            f"{overlap.WEAK_F:.0f}), so it cannot show the treatment's effect."
        )
        found.warnings.append(notice("weak_instrument", message))
    size = overlap.effective_size(sample.weight)
    return _Average("late", 0, numerator, denominator, size, reliable and not weak)
