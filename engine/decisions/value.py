"""What a way of assigning arms is worth, and how it compares with the plain alternatives."""

from collections.abc import Sequence
from dataclasses import dataclass
from functools import cached_property

import numpy as np

from engine.core.arrays import Array, Floats
from engine.core.errors import Notice, notice
from engine.core.sampling import UNKNOWN, Events, Interval, Json, Sampling, fieller, verdict
from engine.decisions.economics import Stakes
from engine.designs.scores import Scores
from engine.table.wording import quoted


@dataclass(frozen=True)
class Payoffs:
    """Doubly robust scores of what each row would earn under each arm, net of costs."""

    stakes: Stakes
    # (outcomes, rows) under control, and the effects over it as `Stakes` takes them.
    control: Floats
    effects: Floats
    sampling: Sampling
    events: Sequence[Events | None] = ()

    @classmethod
    def of(cls, stakes: Stakes, outcomes: Sequence[Scores], sampling: Sampling) -> "Payoffs":
        control = np.array([each.control for each in outcomes])
        effects = np.vstack([each.numerator.T for each in outcomes])
        return cls(stakes, control, effects, sampling, [each.events for each in outcomes])

    @cached_property
    def gains(self) -> Floats:
        return self.stakes.net_gains(self.effects)

    def take(self, rows: Array) -> "Payoffs":
        events = [each and each.take(rows) for each in self.events]
        own = self.control[:, rows], self.effects[:, rows], self.sampling.take(rows), events
        return Payoffs(self.stakes, *own)

    def earned(self, probabilities: Floats) -> Floats:
        """Each row's score of its gain over control, from the arms' chances (arms, rows)."""
        return _mixed(probabilities, self.gains)

    def _mean(self, values: Floats, loading: Floats, weights: Floats) -> Interval:
        """Of scores that hold the arms' effects by `loading`, and the outcomes by `weights`."""
        found, pairs = self.sampling.ratio(values), zip(weights, self.events, strict=False)
        unseen = sum(w**2 * self.sampling.unseen(events, loading[1:].T) for w, events in pairs if w)
        return found._replace(std_error=(found.std_error**2 + unseen) ** 0.5)

    def lead(self, change: Floats) -> Json:
        """The gain per row from a change in the arms' chances."""
        if not self.sampling.rows:
            return dict(UNKNOWN)
        return self._mean(self.earned(change), change, self.stakes.worth).json()

    def judge(self, probabilities: Floats) -> Json:
        """The value per row, and paired differences from each alternative that needs no model."""
        stakes, share = self.stakes, self.sampling.share
        shares = (probabilities @ share).round(12)
        versus = [comparison("nobody", "nobody", self.lead(probabilities))]
        for arm, only in zip(stakes.arms[1:], np.eye(len(shares))[1:, :, None], strict=True):
            versus.append(comparison("arm", arm, self.lead(probabilities - only)))
        versus.append(comparison("random", "random", self.over_random(probabilities)))
        value = stakes.worth @ self.control - stakes.costs[0] + self.earned(probabilities)
        outcomes = {
            name: self._mean(
                _mixed(probabilities, stakes.weighed(self.effects, only)), probabilities, only
            ).json()
            for name, only in zip(stakes.outcomes, np.eye(len(stakes.worth)), strict=True)
        }
        spend = _mixed(probabilities, stakes.spend(self.effects))
        return {
            "value": self._mean(value, self._own(probabilities), stakes.worth).json(),
            "shares": dict(zip(stakes.arms, shares.tolist(), strict=True)),
            "cost_per_row": float((share @ spend).round(12)),
            "outcomes": outcomes,
            "return_on_spend": self._return(probabilities, spend - stakes.costs[0]),
            "versus": versus,
        }

    def _return(self, probabilities: Floats, spend: Floats) -> Json | None:
        """The added value before costs, over the added cost."""
        stakes, value = self.stakes, self.earned(probabilities) + spend
        top = self._mean(value, probabilities, stakes.worth + stakes.spending)
        bottom = self._mean(spend, probabilities, stakes.spending)
        both = self.sampling.covariance(np.c_[value - top.estimate, spend - bottom.estimate])[0, 1]
        return fieller(
            top, bottom, np.clip(both / (top.std_error * bottom.std_error + 1e-300), -1, 1)
        )

    def _own(self, probabilities: Floats) -> Floats:
        """The loading of the value itself. A control row pulls every effect's score alike."""
        if not (events := next(filter(None, self.events), None)):
            return probabilities
        return np.where(
            events.pull[:, 0] < 0, probabilities[0] / (len(probabilities) - 1), probabilities
        )

    def over_random(self, probabilities: Floats) -> Json:
        """Against the same shares given at random: the covariance of chance and gain."""
        share = self.sampling.share
        tilt = probabilities - (probabilities @ share)[:, None]
        tilt[np.ptp(probabilities, axis=1) == 0] = 0
        centred = self.gains - (self.gains @ share)[:, None]
        return self._mean(_mixed(tilt, centred), tilt, self.stakes.worth).json()


def _mixed(probabilities: Floats, values: Floats) -> Floats:
    return np.einsum("ar,ar->r", probabilities, values)


def comparison(kind: str, against: str, difference: Json) -> Json:
    return {"kind": kind, "against": against, **difference, "verdict": verdict(difference)}


def broken_limits(judged: Json, stakes: Stakes) -> list[Notice]:
    notices = []
    for at, most in stakes.limits.items():
        change = judged["outcomes"][name := stakes.outcomes[at]]
        if (change["lower"] or 0) > most:
            message = (
                f"On these rows {quoted(name)} rises by {change['estimate']:.3g} a row, clearly "
                f"more than its limit of {most:g}."
            )
            notices.append(notice("limit_exceeded", message, outcome=name))
    return notices


def conclusion(judged: Json, limited: bool) -> str:
    """The verdicts of `Payoffs.judge` in a sentence. A cap rules out one arm for all."""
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
