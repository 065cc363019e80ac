"""What a way of assigning arms is worth, and how it compares with the plain alternatives."""

from dataclasses import dataclass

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
        return cls(arms, costs, control_scores * value_per_outcome - costs[0], gains, sampling)

    def take(self, rows: Array) -> "Payoffs":
        part = self.sampling.take(rows)
        return Payoffs(self.arms, self.costs, self.baseline[rows], self.gains[:, rows], part)

    def earned(self, probabilities: Floats) -> Floats:
        """Each row's score of its gain over control, from the arms' chances (arms, rows)."""
        return np.einsum("ar,ar->r", probabilities, self.gains)

    def judge(self, probabilities: Floats) -> Json:
        """The value per row, and paired differences from each alternative that needs no model."""
        earned, share = self.earned(probabilities), self.sampling.share
        shares = (probabilities @ share).round(12)
        versus = [comparison("nobody", "nobody", self.sampling.mean(earned))]
        for arm, gain in zip(self.arms[1:], self.gains[1:], strict=True):
            versus.append(comparison("arm", arm, self.sampling.mean(earned - gain)))
        versus.append(comparison("random", "random", self.over_random(probabilities)))
        return {
            "value": self.sampling.mean(self.baseline + earned),
            "shares": dict(zip(self.arms, shares.tolist(), strict=True)),
            "cost_per_row": float(shares @ self.costs),
            "versus": versus,
        }

    def over_random(self, probabilities: Floats) -> Json:
        """Against the same shares given at random: the covariance of chance and gain."""
        share = self.sampling.share
        tilt = probabilities - (probabilities @ share)[:, None]
        tilt[np.ptp(probabilities, axis=1) == 0] = 0
        centred = self.gains - (self.gains @ share)[:, None]
        return self.sampling.mean(np.einsum("ar,ar->r", tilt, centred))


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
