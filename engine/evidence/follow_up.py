"""What a model of a time to event says of its censoring, with each arm's survival curve."""

from engine.core.errors import Notice, notice
from engine.core.sampling import Json
from engine.designs.arms import Arms
from engine.designs.design import Design
from engine.designs.support import TOLERATED


def follow_up(design: Design) -> tuple[Json, list[Notice]]:
    sample = design.sample
    if not (own := sample.censoring and sample.censoring.follow_up):
        return {}, []
    found: Json = {"events": own.events, "censored": own.censored, "short_share": own.short_share}
    if isinstance(design, Arms):
        # Each arm's rows stand for all rows, by their inverse propensities.
        weights = (sample.indicators / design.assignment.divisors).T[:, own.rows] * sample.weight[
            own.rows
        ]
        curves = weights @ own.lasting / weights.sum(axis=1, keepdims=True).clip(1e-300)
        found["times"] = own.times.tolist()
        found["survival"] = dict(zip(sample.arms, curves.round(5).tolist(), strict=True))
    message = (
        f"{own.short_share:.0%} of the rows are of a kind that is hardly ever followed to the "
        "horizon. Their later hazard is carried over from rows that are. A shorter `horizon` needs "
        "no such trust."
    )
    return {"follow_up": found}, [notice("short_follow_up", message)] * (
        own.short_share > TOLERATED
    )
