"""Write sales.csv, the pricing tutorial's simulated panel: `python -m examples.make_sales`."""

from pathlib import Path

import polars as pl

from bench.panels import panel

if __name__ == "__main__":
    table = panel(stores=25, products=24, weeks=16).drop("elasticity")
    rounded = pl.col("price").round(2), pl.col("units", "income").round().cast(int)
    table.with_columns(rounded).write_csv(Path(__file__).parent / "sales.csv")
