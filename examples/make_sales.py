"""Write the pricing tutorial's sales.csv and shelf.csv: `python examples/make_sales.py`."""

from pathlib import Path

import numpy as np
import polars as pl

ELASTICITIES = {"bakery": -1.5, "dairy": -1.9, "drinks": -2.6, "snacks": -3.0}

if __name__ == "__main__":
    rng = np.random.default_rng(0)
    store, sku, week = np.indices((25, 24, 26)).reshape(3, -1)
    demand = sum(rng.normal(0, 0.4, own.max() + 1)[own] for own in (store, sku, week))
    income, category = rng.permutation(np.linspace(30, 90, 25)).astype(int)[store], sku % 4
    elasticity = np.array(list(ELASTICITIES.values()))[category] + (income - 60) / 60
    price = (3 * np.exp(0.2 * demand + rng.normal(0, 0.12, len(sku)))).round(2)
    mean = 1.5 * np.exp(demand) * (price / 3) ** elasticity * np.where(price >= 3, 0.8, 1)
    table = pl.DataFrame({"store": store, "sku": sku, "week": week, "income": income}).with_columns(
        category=np.array(list(ELASTICITIES))[category], price=price, units=rng.poisson(mean)
    )
    table.write_csv(Path(__file__).with_name("sales.csv"))
    shelf = table.filter(week=25).select("store", "sku", "income", "category", now="price")
    shelf.with_columns(cost=1.5 + pl.col("sku") % 5 / 8).write_csv(
        Path(__file__).with_name("shelf.csv")
    )
