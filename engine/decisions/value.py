"""What a way of assigning arms is worth, and how it compares with the plain alternatives."""

from dataclasses import dataclass, replace

import numpy as np

from engine.core.arrays import Array, Floats
from engine.core.sampling import Json, Sampling, verdict
from engine.decisions.economics import net_gains
from engine.table.wording import quoted


@dataclass(frozen=True)
class Payoffs:
    """Doubly robust scores of what each row would earn under each arm, net of costs."""

    arms: tuple[str, ...]
    costs: Floats
    # (rows) under control, and (arms, rows) over control.
    baseline: Floats
    gains: Floats
    sampling: Sampling
    worth: float = 1.0

    @classmethod
    def of(
        cls,
        arms: tuple[str, ...],
        control_scores: Floats,
        effect_scores: Floats,
        costs: Floats,
        value_per_outcome: float,
        sampling: Sampling,
    ) -> "Payoffs":
        gains = net_gains(effect_scores.T, costs, value_per_outcome)
        if events := sampling.events:
            pull = np.c_[np.zeros(sampling.rows), events.pull * value_per_outcome]
            sampling = replace(sampling, events=events._replace(pull=pull))
        return cls(
            arms,
            costs,
            control_scores * value_per_outcome - costs[0],
            gains,
            sampling,
            value_per_outcome,
        )

    def take(self, rows: Array) -> "Payoffs":
        own = {"baseline": self.baseline[rows], "gains": self.gains[:, rows]}
        return replace(self, **own, sampling=self.sampling.take(rows))  # type: ignore[arg-type]

    def earned(self, probabilities: Floats) -> Floats:
        """Each row's score of its gain over control, from the arms' chances (arms, rows)."""
        return np.einsum("ar,ar->r", probabilities, self.gains)

    def lead(self, change: Floats) -> Json:
        """The gain per row from a change in the arms' chances."""
        return self.sampling.mean(self.earned(change), change.T)

    def judge(self, probabilities: Floats) -> Json:
        """The value per row, and paired differences from each alternative that needs no model."""
        earned, share = self.earned(probabilities), self.sampling.share
        shares = (probabilities @ share).round(12)
        versus = [comparison("nobody", "nobody", self.lead(probabilities))]
        for arm, only in zip(self.arms[1:], np.eye(len(self.arms))[1:, :, None], strict=True):
            versus.append(comparison("arm", arm, self.lead(probabilities - only)))
        versus.append(comparison("random", "random", self.over_random(probabilities)))
        return {
            "value": self.sampling.mean(self.baseline + earned, self._own(probabilities)),
            "shares": dict(zip(self.arms, shares.tolist(), strict=True)),
            "cost_per_row": float(shares @ self.costs),
            "versus": versus,
        }

    def _own(self, probabilities: Floats) -> Floats | None:
        """The loading of the value itself. A control row pulls every effect's score alike."""
        if not self.sampling.events:
            return None
        in_control = self.sampling.events.pull[:, 1] * self.worth < 0
        return np.where(in_control, probabilities[0] / (len(self.arms) - 1), probabilities).T

    def over_random(self, probabilities: Floats) -> Json:
        """Against the same shares given at random: the covariance of chance and gain."""
        share = self.sampling.share
        tilt = probabilities - (probabilities @ share)[:, None]
        tilt[np.ptp(probabilities, axis=1) == 0] = 0
        centred = self.gains - (self.gains @ share)[:, None]
        return self.sampling.mean(np.einsum("ar,ar->r", tilt, centred), tilt.T)


def comparison(kind: str, against: str, difference: Json) -> Json:
    return {"kind": kind, "against": against, **difference, "verdict": verdict(difference)}


def conclusion(judged: Json, limited: bool) -> str:
    """The verdicts of `Payoffs.judge` in a sentence. A budget rules out one arm for all."""
    versus = {entry["kind"]: entry for entry in judged["versus"]}
    rivals = [entry for entry in judged["versus"] if entry["kind"] in ("nobody", "arm")]
    arm, share = max(judged["shares"].items(), key=lambda item: item[1])
    if share > 1 - 1e-9:
        if arm == next(iter(judged["shares"])):
            return "Treat nobody: no arm that can be given is expected to pay for itself."
        words = {
            "better": "It beats treating nobody.",
            "worse": "It does worse than treating nobody.",
            "inconclusive": "The data cannot tell whether it beats treating nobody.",
        }
        return (
            f"Everyone gets {quoted(arm)}: targeting is not expected to beat that. "
            + words[versus["nobody"]["verdict"]]
        )
    if versus["random"]["std_error"] == 0:
        return "No row is expected to gain more than another, so the budget is spent by lottery."
    if limited:
        rivals = [versus["nobody"], versus["random"]]
    best = min(rivals, key=lambda entry: entry["estimate"])
    amount = f"{best['estimate']:{',.0f' if abs(best['estimate']) >= 100 else '.3g'}}"
    rival = {
        "nobody": "treating nobody",
        "random": "spending the same at random",
        "arm": f"giving {quoted(best['against'])} to everyone",
    }[best["kind"]]
    if all(entry["verdict"] == "better" for entry in rivals):
        return f"Targeting beats {rival}, the best plain alternative, by {amount} a row."
    if best["verdict"] == "worse":
        return f"Targeting does worse than {rival}, by {amount.lstrip('-')} a row."
    return (
        f"Targeting does not clearly beat {rival}: the difference is {amount} a "
        "row, which may be chance."
    )
