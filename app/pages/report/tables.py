"""A report's tables, as text."""

from collections.abc import Iterator
from dataclasses import dataclass

from app.pages.render import figure, percent
from app.pages.report.units import Unit, level, lift, unit_of
from app.pages.report.words import bar, confirmed_segments, listing, rule, varies
from engine.core.sampling import Json
from engine.model.model import Model

_MOST_ROWS = 40
_AVERAGED_OVER = {
    "ate": "all rows",
    "att": "rows that got it",
    "atc": "rows that got control",
    "overlap": "rows that could well have gone either way",
    "late": "rows that the instrument moves",
}


@dataclass(frozen=True)
class Table:
    title: str
    note: str
    # By column title. The columns from `numbers` on hold numbers.
    rows: list[dict[str, str]]
    numbers: int = 1

    @property
    def columns(self) -> list[str]:
        return [name for name in self.rows[0] if any(row[name] for row in self.rows)]


def _effect(unit: Unit, entry: Json) -> dict[str, str]:
    known = entry["estimate"] is not None
    size = unit.text(entry["estimate"]) if known else "not supported"
    return {f"Effect ({unit.name})": size, "95% interval": unit.span(entry) if known else ""}


def _lifted(model: Model, unit: Unit, entry: Json) -> dict[str, str]:
    """An effect that is a ratio of means is its own lift."""
    more = {
        "Baseline": level(model, entry.get("baseline")),
        "Lift": lift(entry) * (not model.spec.measured.is_log),
    }
    return _effect(unit, entry) | more


def effect_tables(model: Model, effect: Json) -> list[Table]:
    name, unit = effect["treatment"], unit_of(model, effect["treatment"])
    averages = [
        {"Averaged over": _AVERAGED_OVER[entry["estimand"]]} | _lifted(model, unit, entry)
        for entry in model.average_effects
        if entry["treatment"] == name and effect.get("quantile") == model.effects[0].get("quantile")
    ]

    def where(entry: Json) -> dict[str, str]:
        return {"Where": rule(model, entry["conditions"]), "Rows": percent(entry["share"])}

    segments = [
        where(each) | _lifted(model, unit, each) for each in confirmed_segments(model, effect)
    ]
    place, details = model.effects.index(effect), model.details
    rules = [
        where(each) | _effect(unit, each["effects"][place]) for each in details.get("rules", ())
    ]
    cells = [
        {
            "Where": ", ".join(f"{k} is {v}" for k, v in each["cell"].items()) or "any row",
            "Rows": f"{each['rows']:,}",
        }
        | _effect(unit, each["effects"][place])
        for each in details.get("cells", ())
    ]
    own = (each for each in details.get("coefficients", ()) if each["treatment"] == name)
    terms = [{"Term": each["term"]} | _effect(unit, each) for each in own]
    combined = "compound" if unit.ratio else "add up"
    tables = (
        ("Average effects", "", averages),
        ("Segments", "Found on half of the rows, and measured on the other half.", segments),
        ("The tree's rules", "Measured on rows that did not choose them.", rules),
        ("Cells", "The largest first.", cells),
        (
            "Coefficients",
            f"Each is for one unit of its term, and together they {combined} to a row's effect.",
            terms,
        ),
    )
    return [
        Table(
            title,
            note + f" Only {_MOST_ROWS} are shown." * bool(rows[_MOST_ROWS:]),
            rows[:_MOST_ROWS],
        )
        for title, note, rows in tables
        if rows
    ]


def checks(model: Model) -> Table:
    rows = [
        dict(zip(("Check", "Result", "How to read it"), row, strict=True)) for row in _checks(model)
    ]
    return Table("Checks", "", rows, 3)


def _p(value: float) -> str:
    return "p < 0.001" if value < 0.001 else f"p = {value:.3f}"


def _checks(model: Model) -> Iterator[tuple[str, str, str]]:
    found, plain = model.diagnostics, Unit("", "", "", "")
    for entry in found.get("heterogeneity", ()):
        if (p_value := entry["p_value"]) is not None:
            name, said = entry["treatment"], "Not clearly"
            if varies(model, {"treatment": name}):
                said = "Yes" if p_value < bar(model) else "Yes, by its segments alone"
            shared = f", as {len(model.effects)} effects are tested" * bool(model.effects[1:])
            yield (
                f"Does the effect of “{name}” vary?",
                f"{said} ({_p(p_value)})",
                f"It takes p under {bar(model):.2g}{shared}.",
            )
    for entry in found.get("calibration", ()):
        if (slope := entry["slope"])["estimate"] is not None:
            result = f"{plain.text(slope['estimate'])} ({plain.span(slope)})"
            yield (
                f"Calibration slope of “{entry['treatment']}”",
                result,
                "1 is right. Near 0, the predicted differences are noise.",
            )
    tests = found.get("pre_trend"), found.get("instrument", {}).get("overidentification")
    for name, test in zip(
        ("Trends before the start", "Do the instruments agree?"), tests, strict=True
    ):
        if test and test["p_value"] is not None:
            yield name, _p(test["p_value"]), "Under 0.05 casts doubt on the effect."
    if own := found.get("follow_up"):
        counts = f"{own['events']:,} events, and {own['censored']:,} rows lost"
        yield (
            "Follow-up to the horizon",
            counts,
            "Rows are taken to be lost for reasons that the model holds.",
        )
    before, after = (figure(found["balance"][key]) for key in ("worst_before", "worst_after"))
    yield (
        "Worst imbalance of a covariate",
        f"{before}, and {after} once adjusted",
        "In standard deviations. Under 0.1 is good.",
    )
    levels = found.get("fixed_effects", {})
    within = listing(
        f"{' × '.join(e['columns'])} ({e['levels']:,} levels)" for e in levels.get("absorbed", ())
    )
    for entry in levels.get("treatments", ()):
        name = f"Variation in “{entry['treatment']}” within the fixed effects"
        yield name, percent(entry["variance_left"]), f"Rows are compared only within {within}."
    for entry in found.get("overlap", {}).get("treatments", ()):
        name, share = (
            f"Overlap: free variation in “{entry['treatment']}”",
            entry["unexplained_variance"],
        )
        yield (
            name,
            percent(share),
            "The share that the covariates do not explain. Only that shows the effect.",
        )
    for entry in found.get("sensitivity", ()) if model.spec.propensity is None else ():
        name = f"Robustness value of “{entry['treatment']}”"
        yield (
            name,
            percent(entry["robustness_value"]),
            "How strong a hidden confounder must be to erase the effect.",
        )
    explained = found["nuisance_fit"]["outcome"]["r_squared"]
    yield (
        "Outcome explained by the covariates",
        percent(explained and max(explained, 0)),
        "More gives narrower intervals.",
    )
