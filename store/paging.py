"""One page of a listing."""

from dataclasses import dataclass
from typing import Any, Generic, TypeVar

import sqlalchemy as sa

from store.names import is_name

Item = TypeVar("Item")


@dataclass(frozen=True)
class Page(Generic[Item]):
    items: list[Item]
    total: int


def page(
    connection: sa.Connection, query: Any, record: type[Item], limit: int, offset: int
) -> Page[Item]:
    count = sa.select(sa.func.count()).select_from(query.order_by(None).subquery())
    rows = connection.execute(query.limit(limit).offset(offset)).mappings()
    return Page([record(**row) for row in rows], connection.execute(count).scalar_one())


def containing(column: Any, search: str) -> Any:
    """Whether a name holds this text, in any case. Text that no name could hold is not sent."""
    if not search:
        return sa.true()
    return (
        column.icontains(search, autoescape=True) if is_name(search.rjust(64, "a")) else sa.false()
    )
