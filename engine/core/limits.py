"""The limits that the engine enforces. Its caller supplies the values; None is unlimited."""

from typing import Protocol


class Limits(Protocol):
    @property
    def max_unpacked_bytes(self) -> int: ...

    @property
    def max_rows(self) -> int: ...

    @property
    def max_columns(self) -> int: ...

    @property
    def max_arms(self) -> int: ...

    @property
    def max_json_depth(self) -> int: ...

    @property
    def max_trees(self) -> int: ...

    @property
    def max_replicates(self) -> int: ...
