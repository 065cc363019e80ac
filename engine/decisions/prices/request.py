"""What a request for prices, doses or a curve may say."""

from typing import Annotated, Any, Literal

from pydantic import Discriminator, Field, Tag

from engine.spec.spec import MOST, Part


class Column(Part):
    column: str = Field(description="The key, in each row, that holds the value.")


def _shape(value: Any) -> str:
    if isinstance(value, Column):
        return "column"
    if isinstance(value, dict):
        return "column" if isinstance(value.get("column"), str) else "by_price"
    return "number"


_Number = Annotated[float, Field(ge=0, le=MOST, strict=True), Tag("number")]
_Column = Annotated[Column, Tag("column")]
_Signed = Annotated[float, Field(ge=-MOST, le=MOST, strict=True), Tag("number")]
_ONE = Discriminator(
    _shape, custom_error_type="value", custom_error_message='must be a number or {"column": …}'
)
Value = Annotated[_Number | _Column, _ONE]
Worth = Annotated[
    _Signed | _Column | Annotated[dict[str, Annotated[_Signed | _Column, _ONE]], Tag("by_price")],
    Discriminator(_shape),
]
# One value for all treatments or outcomes, or one for each by its name.
PerPrice = Annotated[
    _Number | _Column | Annotated[dict[str, Value], Tag("by_price")], Discriminator(_shape)
]
Menu = Annotated[list[Annotated[float, Field(ge=0, le=MOST)]], Field(min_length=1)]


class Bounds(Part):
    """Both sides must be bounded: by `min` and `max`, by `max_change`, or by all three."""

    min: PerPrice | None = None
    max: PerPrice | None = None
    max_change: PerPrice | None = Field(
        None, description="A share of the current value: 0.1 allows 10% either way."
    )


class _ByRow(Part):
    """Money, doses and quantities are in original units, whatever logs the model took."""

    def column_names(self) -> list[str]:
        """The keys, beside the features, that each row must have."""
        values = [*self.__dict__.values(), *self.__dict__["bounds"].__dict__.values()]
        values += [each for value in values if isinstance(value, dict) for each in value.values()]
        return list(dict.fromkeys(value.column for value in values if isinstance(value, Column)))


class Pricing(_ByRow):
    objective: Literal["profit", "revenue"] = "profit"
    unit_cost: PerPrice | None = Field(None, description="Required for `profit`.")
    current_price: PerPrice | None = Field(
        None, description="Needed for changes, and for `max_change`."
    )
    baseline_quantity: PerPrice | None = Field(
        None,
        description="What sells at the current price, by outcome if there are several. Left out: "
        "what the model expects of such rows.",
    )
    sells: dict[str, str] | None = Field(
        None, description="With several outcomes: the price at which each one sells."
    )
    bounds: Bounds
    candidates: Menu | dict[str, Menu] | None = Field(
        None, description="Choose only among these prices, such as those ending in .99."
    )
    units: dict[str, Annotated[float, Field(ge=0, le=MOST)]] | None = Field(
        None,
        description="With several prices: how many times each is earned per unit of the outcome. "
        "1 unless given; 0 for a price that only moves demand.",
    )


class Total(Part):
    total: float = Field(ge=0, le=MOST, description="The most that these rows' doses may cost.")


class Dosing(_ByRow):
    cost_per_unit: PerPrice = Field(description="What one unit of the dose costs.")
    value_per_outcome: Worth = Field(
        1.0, description="What one unit of the outcome is worth, by outcome if there are several."
    )
    bounds: Bounds
    current_dose: PerPrice | None = Field(
        None, description="What `net_gain` is measured against. Left out: `bounds.min`."
    )
    budget: Total | None = None


class Tracing(Part):
    at: list[Annotated[float, Field(ge=-MOST, le=MOST)]] = Field(
        min_length=1, max_length=1000, description="Doses, in original units."
    )
    reference: float = Field(ge=-MOST, le=MOST, description="The dose at which the curve is 0.")
    treatment: str | None = Field(None, description="Which one, if the model has several.")
