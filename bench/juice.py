"""The orthogonal forest on orange juice sales: `python -m bench.juice oj_large.csv`."""

import sys
from pathlib import Path

import numpy as np
import polars as pl
from matplotlib.figure import Figure

from bench.tables import print_table
from tests.real_data import JUICE_SPEC as SPEC
from tests.running import Service

IMAGES = Path(__file__).parents[1] / "docs" / "images"
SHOWN = [10.0, 10.4, 11.1]
PRICES = {
    "rows": [{"INCOME": income} for income in SHOWN],
    "objective": "profit",
    "unit_cost": 1.5,
    "current_price": 2.3,
    "baseline_quantity": 1000,
    "bounds": {"min": 1.5, "max": 3.5},
}


def plot(incomes, curve, stores):
    figure = Figure(figsize=(7, 4), layout="constrained")
    axes = figure.subplots()
    axes.fill_between(incomes, curve["lower"], curve["upper"], alpha=0.25, lw=0, label="1% to 99%")
    axes.plot(incomes, curve["estimate"], label="estimate")
    floor = np.full(len(stores), 0.02)
    axes.plot(
        stores, floor, "|", color="grey", label="stores", transform=axes.get_xaxis_transform()
    )
    axes.set(xlabel="Log of the area's median income", ylabel="Price elasticity of demand")
    axes.set_title("Orange juice: poorer areas are more sensitive to price")
    axes.legend(loc="upper left")
    IMAGES.mkdir(exist_ok=True)
    figure.savefig(IMAGES / "orange-juice.png", dpi=110)


def main(file):
    stores = pl.read_csv(file)["INCOME"].unique().to_numpy()
    incomes = np.linspace(stores.min(), stores.max(), 200)
    with Service(job_niceness=0) as service:
        job = service.fit(dataset=service.upload(file), **SPEC)
        curve, shown = (
            service.predict(job["model"], columns={"INCOME": at}, level=0.98)["effects"][0]
            for at in (incomes, SHOWN)
        )
        model = service.model(job["model"])
        prices = service.call("POST", f"/v1/models/{job['model']}/prices", PRICES)
    plot(incomes, curve, stores)
    columns = [shown[name] for name in ("estimate", "lower", "upper")]
    columns += [prices[name] for name in ("price", "lower", "upper")]
    header = ["Income", "Elasticity", "1%", "99%", "Best price", "2.5%", "97.5%"]
    print_table(header, zip(SHOWN, *np.round(columns, 2), strict=True))
    average = model["average_effects"][0]
    print(f"Average {average['estimate']:.2f} ({average['std_error']:.3f}); {model['details']}")
    print(f"Fitted in {job['seconds']:.1f} s")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
