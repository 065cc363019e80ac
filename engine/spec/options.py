"""Each estimator's options. No fitting code is imported here."""

from typing import Annotated, ClassVar, Literal, Self

from pydantic import Field, model_validator

from engine.spec.learners import Lasso, Learners, LearnersWithFinal, Options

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


class DML(CrossFitted):
    type: Literal["dml"] = "dml"
    basis: Literal["constant", "linear", "polynomial", "spline"] = Field(
        "linear", description="The form of the effect as a function of the features."
    )
    degree: int | None = Field(
        None, ge=1, le=5, description="Left out: 2 for a polynomial, 3 for a spline."
    )
    knots: int | None = Field(
        None, ge=1, le=10, description="A spline's inner knots in each number. Left out: 3."
    )
    repeats: int = Field(1, ge=1, le=20, description="Cross-fits on new folds, then averaged.")

    @property
    def power(self) -> int:
        return self.degree or {"constant": 0, "linear": 1, "polynomial": 2, "spline": 3}[self.basis]

    @property
    def knot_count(self) -> int:
        return self.knots or (3 if self.basis == "spline" else 0)

    @model_validator(mode="after")
    def _options_apply(self) -> Self:
        if self.degree and self.basis not in ("polynomial", "spline"):
            raise ValueError("`degree` needs the basis `polynomial` or `spline`")
        if self.knots and self.basis != "spline":
            raise ValueError("`knots` needs the basis `spline`")
        return self


class Stratified(Options):
    type: Literal["stratified"] = "stratified"
    # Cell means need no learner. These serve the diagnostics, and cannot be set.
    learners: ClassVar[Learners] = Learners()
    folds: ClassVar[None] = None


class CausalTree(CrossFitted):
    type: Literal["causal_tree"] = "causal_tree"
    max_depth: int = Field(4, ge=1, le=10, description="The most conditions in a rule.")
    min_leaf: int | None = Field(
        None,
        ge=5,
        le=1_000_000,
        description="Rows of each arm in a leaf, among the half that chooses the splits. Left "
        "out: 1% of the smallest arm, and at least 10.",
    )
    significance: float = Field(
        0.1,
        gt=0,
        le=1,
        description="Roughly how often noise alone may split a node. 1 splits wherever it can.",
    )


class CausalForest(CrossFitted):
    type: Literal["causal_forest"] = "causal_forest"
    trees: _Trees = None
    min_leaf: _MinLeaf = None


class OrthogonalForest(CrossFitted):
    type: Literal["orthogonal_forest"] = "orthogonal_forest"
    learners: Learners = Field(
        Learners(outcome=Lasso(knots=5), treatment=Lasso(knots=5)),
        description="For the average effects. The forest fits lassos of its own.",
    )
    trees: int = Field(200, ge=4, description="In each of the two forests.")
    min_leaf: _MinLeaf = None
    local: Literal["fit", "query"] = Field(
        "fit", description="When the local lassos are fitted: once, or for each predicted row."
    )
    quantiles: list[Annotated[float, Field(gt=0, lt=1)]] | None = Field(
        None, min_length=1, max_length=19, description="Effects on these quantiles, for arms."
    )
    max_depth: int | None = Field(None, ge=1, le=100, description="Left out, leaves set the depth.")
    subsample: float = Field(0.5, ge=0.001, le=0.5, description="A tree's share of its half.")
    penalty: float | None = Field(
        None,
        ge=1e-4,
        le=10,
        description="Of node and local lassos, on standardised columns and residuals. "
        "Left out, it follows the data.",
    )
