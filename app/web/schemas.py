"""Wire types that several routes share."""

from datetime import datetime
from typing import Annotated, Any, Generic, TypeVar

from fastapi import Path, Query
from pydantic import BaseModel, ConfigDict, Field

from store.names import NAME, NAME_RULE

Item = TypeVar("Item")

# Swagger UI's examples touch only what has these names.
TOUR, TOUR_PRICES = "swagger-tour", "swagger-tour-prices"


def example(value: Any) -> dict[str, Any]:
    """For `openapi_examples`, which Swagger UI fills in."""
    return {"example": {"summary": "Example", "value": value}}


def in_path(description: str, value: str) -> Any:
    return Path(description=description, openapi_examples=example(value))


Name = Annotated[str, Field(pattern=f"^{NAME}$", description=f"A name: {NAME_RULE}.")]
REF = "`name` for the newest version, `name@3` or `name@alias`."
ModelRef = Annotated[str, in_path(REF, TOUR)]
Limit = Annotated[int, Query(ge=1, le=1000, description="The most items to give.")]
Offset = Annotated[int, Query(ge=0, lt=2**31, description="Items to skip, newest first.")]


class Strict(BaseModel):
    """The base of request bodies: an unknown field is refused."""

    model_config = ConfigDict(extra="forbid", allow_inf_nan=False)


class Open(BaseModel):
    """The base of replies that have further fields than those declared."""

    model_config = ConfigDict(extra="allow")


class Notice(Open):
    """A warning. Further fields name its columns or rows."""

    code: str
    message: str


class Problem(Open):
    """An error, as in RFC 9457. Further fields name its columns or rows."""

    type: str
    title: str
    status: int
    code: str = Field(description="A stable name for this kind of error.")
    detail: str = Field(description="The cause, and what to do about it.")


class Listing(BaseModel, Generic[Item]):
    items: list[Item]
    total: int
    limit: int
    offset: int


class VersionView(Open):
    name: str
    version: int
    aliases: list[str]
    dataset: str | None = Field(description="The id of the dataset that it was learned from.")
    job: str | None = Field(description="The id of the job that made it.")
    bytes: int
    created_at: datetime
