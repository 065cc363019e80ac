"""Each estimator's options. No fitting code is imported here."""

from typing import Annotated, Literal

from pydantic import Field

from engine.learners.options import Lasso, Learners, LearnersWithFinal, Options

_MinLeaf = Annotated[
    int | None,
    Field(ge=1, le=1_000_000, description="Rows of each arm in a leaf. Left out, it is tuned."),
]
_Trees = Annotated[int | None, Field(ge=4, description="Left out, it follows the data's size.")]


class CrossFitted(Options):
    learners: Learners = Learners()
    folds: int | None = Field(None, ge=2, le=20, description="Left out: 5, fewer on large data.")


class MetaLearner(CrossFitted):
    learners: LearnersWithFinal = LearnersWithFinal()


class Auto(CrossFitted):
    type: Literal["auto"] = "auto"


class SLearner(MetaLearner):
    type: Literal["s_learner"] = "s_learner"


class TLearner(MetaLearner):
    type: Literal["t_learner"] = "t_learner"


class XLearner(MetaLearner):
    type: Literal["x_learner"] = "x_learner"
    blend: Literal["smaller_arm", "larger_arm"] = Field(
        "smaller_arm",
        description="Whose imputed effects count more: the locally smaller arm's (Künzel et al.) "
        "or the larger arm's.",
    )


class RLearner(MetaLearner):
    type: Literal["r_learner"] = "r_learner"


class DRLearner(MetaLearner):
    type: Literal["dr_learner"] = "dr_learner"


class CausalForest(CrossFitted):
    type: Literal["causal_forest"] = "causal_forest"
    trees: _Trees = None
    min_leaf: _MinLeaf = None


class OrthogonalForest(CrossFitted):
    type: Literal["orthogonal_forest"] = "orthogonal_forest"
    learners: Learners = Field(
        Learners(outcome=Lasso(), treatment=Lasso()),
        description="For the average effects. The forest fits lassos of its own.",
    )
    trees: _Trees = None
    min_leaf: _MinLeaf = None
    local: Literal["fit", "query"] = Field(
        "fit", description="When the local lassos are fitted: once, or for each predicted row."
    )
    quantiles: list[Annotated[float, Field(gt=0, lt=1)]] | None = Field(
        None, min_length=1, max_length=19, description="Effects on these quantiles, for arms."
    )
    max_depth: int | None = Field(None, ge=1, le=100)
    subsample: float | None = Field(None, gt=0, le=1, description="A tree's share of its half.")
    penalty: float | None = Field(None, gt=0, le=10, description="Left out, it follows the data.")
