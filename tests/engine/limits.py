from dataclasses import dataclass


@dataclass(frozen=True)
class SmallLimits:
    max_unpacked_bytes: int = 1_000_000
    max_rows: int = 1000
    max_columns: int = 50
    max_arms: int = 10
    max_json_depth: int = 8
    max_trees: int = 500
    max_replicates: int = 100
