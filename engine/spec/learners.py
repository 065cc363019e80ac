"""The base learners that a spec may choose, and their options. Left out, an option is tuned."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field


class Options(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


def typed(value: Any) -> Any:
    """Let a bare name stand for `{"type": name}`."""
    return {"type": value} if isinstance(value, str) else value


class Stack(Options):
    """A sparse additive model, then boosting on what it leaves."""

    type: Literal["auto"] = "auto"


class Linear(Options):
    """Least squares, or logistic regression for a 0/1 target."""

    type: Literal["linear"] = "linear"


class Lasso(Options):
    """Linear or logistic regression with an L1 penalty."""

    type: Literal["lasso"] = "lasso"
    penalty: float | None = Field(None, gt=0, le=10, description="On standardised columns.")
    knots: int = Field(0, ge=0, le=20, description="Bends allowed in each number's line.")


class Boosting(Options):
    """Gradient-boosted trees."""

    type: Literal["boosting"] = "boosting"
    rounds: int | None = Field(None, ge=1, le=5000)
    learning_rate: float | None = Field(None, gt=0, le=1)
    leaves: int | None = Field(None, ge=2, le=1024)
    min_leaf: int | None = Field(None, ge=1, le=1_000_000)
    random_splits: bool = Field(False, description="Draw thresholds at random: a smoother fit.")


class RandomForest(Options):
    """Deep trees on subsamples, averaged."""

    type: Literal["random_forest"] = "random_forest"
    trees: int = Field(100, ge=1, le=2000)
    min_leaf: int | None = Field(None, ge=1, le=1_000_000)


class KernelRidge(Options):
    """Ridge regression in a Gaussian kernel, approximated by random Fourier features."""

    type: Literal["kernel_ridge"] = "kernel_ridge"
    components: int = Field(256, ge=16, le=2048)
    length_scale: float | None = Field(None, ge=1e-3, le=1e3, description="In standard deviations.")


class NeuralNetwork(Options):
    """One hidden layer of rectified units."""

    type: Literal["neural_network"] = "neural_network"
    units: int = Field(16, ge=1, le=512)
    penalty: float | None = Field(None, gt=0, le=1e6, description="Weight decay.")


_Base = Stack | Linear | Lasso | Boosting | RandomForest
LearnerOptions = _Base | KernelRidge | NeuralNetwork
_NuisanceLearner = Annotated[_Base, Field(discriminator="type"), BeforeValidator(typed)]
_FinalLearner = Annotated[LearnerOptions, Field(discriminator="type"), BeforeValidator(typed)]


class Learners(Options):
    outcome: _NuisanceLearner = Stack()
    treatment: _NuisanceLearner = Field(Stack(), description="Also learns the instrument.")


class LearnersWithFinal(Learners):
    final: _FinalLearner = Field(Stack(), description="Learns the effect from the features.")
