"""What a request for prices may say: the objective, each row's economics, and the bounds."""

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
Value = Annotated[
    _Number | _Column,
    Discriminator(
        _shape, custom_error_type="value", custom_error_message='must be a number or {"column": …}'
    ),
]
# One value for every price, or one for each by its treatment's name.
PerPrice = Annotated[
    _Number | _Column | Annotated[dict[str, Value], Tag("by_price")], Discriminator(_shape)
]
Menu = Annotated[list[Annotated[float, Field(ge=0, le=MOST)]], Field(min_length=1)]


class Bounds(Part):
    """Both sides must be bounded: by `min` and `max`, by `max_change`, or by all three."""

    min: PerPrice | None = None
    max: PerPrice | None = None
    max_change: PerPrice | None = Field(
        None, description="A share of the current price: 0.1 allows 10% either way."
    )


class Pricing(Part):
    """Money and quantities are in original units, whatever logs the model took."""

    objective: Literal["profit", "revenue"] = "profit"
    unit_cost: PerPrice | None = Field(None, description="Required for `profit`.")
    current_price: PerPrice | None = Field(
        None, description="Needed for changes, for `max_change`, and if the outcome is not a log."
    )
    baseline_quantity: Value | None = Field(
        None,
        description="What sells at the current price. Needed for changes, and if the outcome is "
        "not a log.",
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

    def fields(self) -> dict[str, Any]:
        """The values that may differ by row, in the order that the search takes them."""
        return {
            "unit_cost": self.unit_cost,
            "current_price": self.current_price,
            "baseline_quantity": self.baseline_quantity,
            "bounds.min": self.bounds.min,
            "bounds.max": self.bounds.max,
            "bounds.max_change": self.bounds.max_change,
        }

    def column_names(self) -> list[str]:
        """The keys, beside the features, that each row must have."""
        names = []
        for field in self.fields().values():
            for value in field.values() if isinstance(field, dict) else (field,):
                if isinstance(value, Column):
                    names.append(value.column)
        return list(dict.fromkeys(names))
