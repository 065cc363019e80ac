"""How well one outcome's predicted effects match, and rank, the scores of unseen rows."""

import operator
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any, Self

import numpy as np

from engine.core.arrays import Floats, Ints
from engine.core.run import Run
from engine.core.sampling import Json, Sampling, critical_value, verdict
from engine.designs.design import Design
from engine.evidence.averages import Groups, average_effects
from engine.evidence.calibration import calibration
from engine.evidence.ranking import Ranking
from engine.model.model import Model
from engine.table.wording import quoted


@dataclass(frozen=True)
class Judge:
    """Arrays are (effects, judged rows)."""

    model: Model
    design: Design
    rows: Ints
    sampling: Sampling
    predicted: Floats
    observed: Floats

    @classmethod
    def of(
        cls,
        model: Model,
        design: Design,
        pilot: Floats,
        predicted: Floats,
        rows: Ints,
        level: float,
    ) -> Self:
        sampling = replace(design.sample.sampling, level=level, events=design.events()).take(rows)
        observed = design.effect_scores(pilot.T)[rows].T.copy()
        return cls(model, design, rows, sampling, predicted, observed)

    @cached_property
    def rankings(self) -> list[Ranking]:
        pairs = enumerate(zip(self.predicted, self.observed, strict=True))
        return [Ranking(*pair, self.sampling.about(index)) for index, pair in pairs]

    def accuracy(self, run: Run) -> Json:
        found: Json = {key: [] for key in ("average_effects", "ranking", "curves", "calibration")}
        for index, (effect, ranking) in enumerate(
            zip(self.model.effects, self.rankings, strict=True)
        ):
            own, observed, sampling = self.predicted[index], self.observed[index], ranking.sampling
            areas, curves, calibrated = run.each(
                ranking.areas, ranking.curves, partial(calibration, own, observed, sampling, False)
            )
            average = sampling.mean(observed, 1.0) | {"predicted": float(sampling.share @ own)}
            found["average_effects"].append(effect | average | self._whole(index))
            found["ranking"].append(effect | areas)
            found["curves"].append(effect | curves)
            found["calibration"].append(effect | calibrated)
        return found

    def _whole(self, index: int) -> Json:
        """What takes the design's own scores: a lift, or a rollout's error of imputation."""
        if not self.model.arms:
            return {}
        sampling = replace(self.design.sample.sampling, level=self.sampling.level)
        if self.model.spec.rollout:
            return average_effects(self.design.estimands(), sampling, self.model.arms[1:], "att")[0]
        left_out = np.ones(sampling.rows, np.int64)
        left_out[self.rows] = 0
        groups, scores = Groups(left_out, sampling), next(self.design.estimands())[1]
        return groups.lifts(scores, groups.averages(scores, index + 1), index + 1)[0]

    def contradictions(self, found: Json, tests: int) -> list[str]:
        """The averages that differ from the predicted ones by more than both errors explain.

        The level is shared out among all the `tests` of an evaluation.
        """
        told, level = [], 1 - (1 - self.sampling.level) / tests
        for measured, fitted in zip(
            found["average_effects"], self.model.average_effects, strict=False
        ):
            if measured["std_error"] is None:
                continue
            error = np.hypot(measured["std_error"], fitted["std_error"] or 0)
            margin = critical_value(level, self.sampling.dof) * error
            if abs(measured["estimate"] - measured["predicted"]) > margin:
                told.append(
                    f"The measured effect of {quoted(measured['treatment'])} on "
                    f"{quoted(self.model.spec.measured.column)}, {measured['estimate']:.3g}, "
                    f"contradicts the {measured['predicted']:.3g} that the model predicts."
                )
        return told

    def against_model(self, theirs: Floats) -> Json:
        """`accuracy` is the rival's mean squared error in the effects less ours. The scores' own
        noise is the same in both, and cancels."""
        ours = self.predicted
        saved = ((ours - theirs) * (2 * self.observed - ours - theirs)).sum(axis=0)
        accuracy = with_verdict(self.sampling.mean(saved, 2 * (ours - theirs).T))
        return {"accuracy": accuracy, "ranking": self._paired(theirs)}

    def against_column(self, priority: Floats, wanted: bool) -> Json:
        """A high score comes first. For an outcome that is not `wanted`, that is a large fall."""
        own = self if wanted else replace(self, predicted=-self.predicted, observed=-self.observed)
        return {"ranking": own._paired(np.broadcast_to(priority, self.predicted.shape))}

    def _paired(self, priorities: Floats) -> list[Json]:
        """Differences, each positive where our ranking does better."""
        found = []
        for effect, ranking, priority, seen in zip(
            self.model.effects, self.rankings, priorities, self.observed, strict=True
        ):
            other, entry = Ranking(priority, seen, self.sampling), dict(effect)
            for name, area in (("autoc", Ranking.autoc), ("qini", Ranking.qini)):
                gaps: Any = map(operator.sub, area(ranking), area(other))
                entry[name] = with_verdict(ranking.sampling.interval(*gaps).json())
            found.append(entry)
        return found


def with_verdict(difference: Json) -> Json:
    return difference | {"verdict": verdict(difference)}
