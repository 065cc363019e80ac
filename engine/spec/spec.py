"""The model spec: which columns play which role, and how the model is fitted."""

from typing import Annotated, Any, Literal, Self

from pydantic import (
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Discriminator,
    Field,
    StrictBool,
    Tag,
    model_validator,
)

from engine.spec.registry import DEFAULT_ESTIMATOR, EstimatorOptions
from engine.table.spelling import Spelling

# Above any real amount of money, and far from overflow once squared.
MOST = 1e15
Estimand = Literal["ate", "att", "atc", "overlap", "late"]
Link = Literal["log", "logit"]
Propensity = Literal["randomized"] | dict[str, Annotated[float, Field(strict=True)] | str]


class Part(BaseModel):
    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Measure(Part):
    column: str = Field(description="The column's name.")
    transform: Literal["log"] | None = Field(None, description="`log` takes the natural log.")
    scale: Literal["log"] | None = Field(
        None, description="`log` says that the column already is a natural log."
    )

    @property
    def is_log(self) -> bool:
        """Whether the model sees a log, taken here or before."""
        return "log" in (self.transform, self.scale)

    @model_validator(mode="after")
    def _one_log(self) -> Self:
        if self.transform and self.scale:
            raise ValueError(
                "give `transform` to take the log or `scale` if the column is one, not both"
            )
        return self


class Outcome(Measure):
    """What the treatment is meant to change."""

    link: Link | None = Field(
        None,
        description="`log`: the effect multiplies the mean, and zeros are welcome. `logit`: it "
        "adds to the log odds of a 0/1 outcome.",
    )
    exposure: str | None = Field(
        None, description="With the log link, a column such as days on sale or visitors."
    )
    event: str | None = Field(
        None,
        description="Makes the outcome a time. A column that is 1 where the event came at that "
        "time, and 0 where follow-up ended without it.",
    )
    horizon: float | None = Field(
        None, gt=0, le=MOST, description="With `event`: how long to look, in the time's own unit."
    )
    measure: Literal["mean_time", "survival"] | None = Field(
        None,
        description="With `event`. The effect is on the `mean_time` up to the horizon (default), "
        "or on `survival`, the chance of lasting past it.",
    )

    @property
    def is_log(self) -> bool:
        return super().is_log or self.link == "log"

    @property
    def mean_link(self) -> Link | None:
        """From the mean in original units to the scale of the effects."""
        return "log" if self.is_log else self.link

    @model_validator(mode="after")
    def _one_scale(self) -> Self:
        if self.link and (self.transform or self.scale):
            raise ValueError("a `link` takes the outcome as it is: remove `transform` or `scale`")
        if self.exposure is not None and self.link != "log":
            raise ValueError('`exposure` needs `"link": "log"`')
        if (self.event is None) != (self.horizon is None) or (self.measure and not self.horizon):
            raise ValueError("a time to event needs both `event` and `horizon`")
        if self.horizon and self.mean_link:
            raise ValueError("a time to event takes no `link`, `transform` or `scale`")
        return self


class Treatment(Measure):
    """What was given or set."""

    kind: Literal["discrete", "continuous"] | None = Field(
        None,
        description="Text, booleans and two-valued numbers are discrete, and numbers with more "
        "than 10 values continuous. Required between those.",
    )
    control: StrictBool | int | float | str | None = Field(
        None, description="The arm that the others are compared with. Defaults to 0 or false."
    )
    shape: Literal["auto", "linear"] | None = Field(
        None,
        description="For one continuous treatment. `auto`, the default, lets the response bend or "
        "jump where the data show that it does.",
    )


class Panel(Part):
    unit: str = Field(description="What is followed over time, such as a store.")
    time: str = Field(description="The period: a number, a date, or text that sorts, as 2024-W05.")


class Holdout(Part):
    fraction: float = Field(gt=0, lt=1, description="The share of rows kept out of training.")


class Bootstrap(Part):
    replicates: int | None = Field(
        None,
        ge=0,
        description="Refits behind the intervals; for forests, little bags. 0 turns intervals "
        "off. Left out, the estimator chooses.",
    )

    @model_validator(mode="after")
    def _spread(self) -> Self:
        if self.replicates == 1:
            raise ValueError("one replicate has no spread: use 2 or more, or 0 for no intervals")
        return self


def named(value: Any) -> Any:
    return {"column": value} if isinstance(value, str) else value


def _shape(value: Any) -> str:
    return "list" if isinstance(value, list | tuple) else "one"


OneOutcome = Annotated[Outcome, BeforeValidator(named, json_schema_input_type=str | Outcome)]
OneTreatment = Annotated[Treatment, BeforeValidator(named, json_schema_input_type=str | Treatment)]
Outcomes = Annotated[
    Annotated[OneOutcome, Tag("one")]
    | Annotated[list[OneOutcome], Field(min_length=1), Tag("list")],
    Discriminator(_shape),
]
Treatments = Annotated[
    Annotated[OneTreatment, Tag("one")]
    | Annotated[list[OneTreatment], Field(min_length=1), Tag("list")],
    Discriminator(_shape),
]


class ModelSpec(Part):
    outcome: Outcomes = Field(
        description="A column name, or an object with `column`. A list gives several outcomes."
    )
    treatment: Treatments = Field(
        description="A column name, or an object with `column`. A list gives several continuous "
        "treatments."
    )
    features: list[str] = Field(
        description="What the effect varies with, and all that `predict` needs. May be empty. "
        "Leave out anything measured after the treatment."
    )
    confounders: list[str] = Field(
        [], description="Adjusted for, with the features, but not needed at `predict`."
    )
    fixed_effects: list[str | Annotated[list[str], Field(min_length=1, max_length=8)]] = Field(
        [],
        description="Columns that get a level of their own for each value, or for each "
        "combination in an inner list. Not needed at `predict`. Labels among the features and "
        "confounders are added where they need it.",
    )
    panel: Panel | None = Field(
        None,
        description="Fixed effects for both, and the unit as the default cluster. With a treatment "
        "that units start and keep, this is difference-in-differences.",
    )
    categorical: list[str] = Field(
        [], description="Number columns among the features and confounders to read as labels."
    )
    instrument: str | Annotated[list[str], Field(min_length=1, max_length=200)] | None = Field(
        None,
        description="A column, or several, that moves the treatment, and the outcome only through "
        "it.",
    )
    weight: str | None = Field(
        None, description="A column of sampling weights. Their scale does not matter."
    )
    cluster: str | Annotated[list[str], Field(min_length=1, max_length=2)] | None = Field(
        None, description="A column whose rows are not independent, or two for two-way errors."
    )
    propensity: Propensity | None = Field(
        None,
        description="Known assignment probabilities (of the instrument, when there is one) as "
        "`{arm: number or column}`, where one arm may be left out; `{chosen: column}` for the "
        "probability of the arm that the row got; or `randomized` for the arms' shares. "
        "Left out, they are estimated.",
    )
    estimand: Estimand | None = Field(
        None, description="The headline average: `ate` by default, `late` with an instrument."
    )
    holdout: Holdout | None = Field(
        None, description="Keeps rows out of training, in whole clusters, for evaluation."
    )
    id_column: str | None = Field(
        None, description="Says which rows the model has seen. If ids repeat, the default cluster."
    )
    missing: Literal["error", "drop"] = Field(
        "error",
        description="For rows that lack the outcome, treatment, instrument, weight, cluster, "
        "fixed effect or propensity. Gaps in features and confounders are always accepted.",
    )
    estimator: EstimatorOptions = Field(
        DEFAULT_ESTIMATOR, description="The method, by `type`, and its options."
    )
    bootstrap: Bootstrap = Field(Bootstrap(), description="How intervals are resampled.")
    seed: int = Field(
        0, ge=0, lt=2**63, description="The same data, spec and seed give the same model."
    )
    spellings: dict[str, Spelling] = Field(
        {},
        description="Per column, how numbers and dates sent as text are read. Filled in from "
        "the dataset.",
    )

    @property
    def outcomes(self) -> list[Outcome]:
        return self.outcome if isinstance(self.outcome, list) else [self.outcome]

    def by_outcome(self) -> list[Self]:
        """A spec for each outcome alone."""
        return [self.model_copy(update={"outcome": outcome}) for outcome in self.outcomes]

    @property
    def outcome_names(self) -> list[str]:
        return [outcome.column for outcome in self.outcomes]

    @property
    def central_columns(self) -> list[str]:
        """The outcomes with their events, the treatments and the instruments."""
        events = [outcome.event for outcome in self.outcomes if outcome.event is not None]
        return self.outcome_names + [t.column for t in self.treatments] + self.instruments + events

    @property
    def measured(self) -> Outcome:
        """The outcome of a spec that has one. Of several, each gets such a spec for its fit."""
        return self.outcomes[0]

    @property
    def instruments(self) -> list[str]:
        return [self.instrument] if isinstance(self.instrument, str) else self.instrument or []

    @property
    def rollout(self) -> bool:
        """Whether a resolved spec asks for difference-in-differences."""
        return bool(self.panel) and self.discrete and not self.instruments

    @property
    def treatments(self) -> list[Treatment]:
        return self.treatment if isinstance(self.treatment, list) else [self.treatment]

    @property
    def discrete(self) -> bool:
        """Whether the treatment of a resolved spec has arms."""
        return self.treatments[0].kind == "discrete"

    @property
    def covariates(self) -> list[str]:
        return list(dict.fromkeys(self.features + self.confounders))

    @property
    def clusters(self) -> list[str]:
        return [self.cluster] if isinstance(self.cluster, str) else self.cluster or []

    @property
    def absorbed(self) -> list[tuple[str, ...]]:
        """The columns of each fixed effect."""
        entries = ([self.panel.unit, self.panel.time] if self.panel else []) + self.fixed_effects
        each = ([entry] if isinstance(entry, str) else entry for entry in entries)
        return list(dict.fromkeys(tuple(dict.fromkeys(names)) for names in each))

    @property
    def absorbed_columns(self) -> list[str]:
        return list(dict.fromkeys(name for names in self.absorbed for name in names))

    @property
    def propensity_columns(self) -> list[str]:
        given = self.propensity.values() if isinstance(self.propensity, dict) else ()
        return [value for value in given if isinstance(value, str)]

    def required_columns(self) -> list[str]:
        """The columns in which a training row must have a value."""
        names, others = (
            self.central_columns,
            [self.weight, *self.clusters, *self.propensity_columns],
        )
        others += [outcome.exposure for outcome in self.outcomes]
        others += [self.panel.unit, self.panel.time] if self.panel else []
        others += [name for name in self.absorbed_columns if name not in self.covariates]
        return list(dict.fromkeys(names + [name for name in others if name is not None]))

    def columns(self) -> list[str]:
        """Every dataset column that the spec uses, once."""
        identity = [] if self.id_column is None else [self.id_column]
        return list(dict.fromkeys(self.required_columns() + self.covariates + identity))
