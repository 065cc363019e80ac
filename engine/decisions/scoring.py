"""Effects, decisions or prices for a whole Parquet file, a batch at a time, into Parquet or CSV."""

from collections import Counter
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl
import pyarrow.parquet as pq
from pydantic import Field

from engine.core.arrays import Floats, Ints
from engine.core.errors import InputError, Notice
from engine.core.run import Run
from engine.core.sampling import LEVEL, Json, Level
from engine.decisions.campaign import campaign, with_budget
from engine.decisions.economics import Budget
from engine.decisions.policy import Decisions, Explore, Policy, effects_at_stake
from engine.decisions.prices import terms
from engine.decisions.prices.best import CHANGES, best_prices, check_pricing
from engine.decisions.prices.market import MAX_TRIALS
from engine.decisions.prices.request import Pricing
from engine.decisions.prices.response import Response
from engine.decisions.score_files import Warnings, writer
from engine.model.included import Include, array_names, column_name, predicted
from engine.model.marginals import drifted
from engine.model.model import Model
from engine.spec.spec import Part
from engine.table.columns import as_numbers
from engine.table.hashing import Hashes, hash_ids, scramble
from engine.table.wording import listed, unknown_column

_Found = tuple[dict[str, Any], list[Notice]]
_BY_PRICE = ("price", "lower", "upper", "at_bound", "extrapolated")
_CELLS = 1_000_000
_ROWS = 65_536


class ScoreOptions(Part):
    format: Literal["parquet", "csv"] = "parquet"
    id_column: str | None = Field(
        None, description="Copied into the file. Left out: the model's, if the dataset has it."
    )
    keep: list[str] = Field([], description="Further columns to copy.")
    level: Level = LEVEL
    intervals: bool = Field(True, description="False is faster. Decisions have none.")
    include: Include = Field(default_factory=list)
    explore: Explore = 0.0
    budget: Budget | None = Field(
        None, description="With a policy: in place of its own, and met exactly on this dataset."
    )
    fill: bool = Field(False, description="Spend all of `budget`, even on rows that lose money.")
    seed: int = Field(0, ge=0, lt=2**63, description="Another seed gives other draws.")
    prices: Pricing | None = Field(
        None, description="For a price list: the options of `prices`, with the dataset's columns."
    )

    def settled(self, model: Model, policy: Policy | None, present: list[str]) -> "ScoreOptions":
        """Checked against the dataset's columns, and with the id column filled in."""
        if (self.explore or self.budget) and policy is None:
            raise InputError("unused_option", "`explore` and `budget` apply only to a `policy`.")
        if self.fill and not self.budget:
            raise InputError("unused_option", "`fill` applies only to a `budget`.")
        if policy and self.budget:
            with_budget(policy, self.budget).check_budget()
        if self.prices and policy:
            raise InputError("unused_option", "Give either `prices` or a `policy`.")
        id_column = self.id_column
        if id_column is None and model.spec.id_column in present:
            id_column = model.spec.id_column
        options = self.model_copy(update={"id_column": id_column})
        for name in options.needed(model):
            if name not in present:
                raise unknown_column(name, present)
        written = _decision_names(policy) if policy else []
        if self.prices:
            check_pricing(model, self.prices)
            written = _price_names(model, self.prices)
        written += self.effect_names(model) if self.include or not written else []
        if taken := set(options.copied) & {*written, *(["row"] if id_column is None else [])}:
            message = f"The file needs the name {listed(taken)} for a column of its own."
            raise InputError("name_taken", f"{message} Rename it, or do not copy it.")
        return options

    def effect_names(self, model: Model) -> list[str]:
        arrays = array_names(model, self.include, self.intervals)
        return [column_name(array, effect) for effect in model.effects for array in arrays]

    def needed(self, model: Model) -> list[str]:
        priced = self.prices.column_names() if self.prices else []
        return list(dict.fromkeys(model.schema.names + self.copied + priced))

    @property
    def copied(self) -> list[str]:
        identity = [] if self.id_column is None else [self.id_column]
        return list(dict.fromkeys(identity + self.keep))


def _decision_names(policy: Policy) -> list[str]:
    return ["arm", "net_gain", *(f"probability:{arm}" for arm in policy.arms)]


def _price_names(model: Model, pricing: Pricing) -> list[str]:
    names = terms.treatments(model)
    each = ["current_price"] * (pricing.current_price is not None) + list(_BY_PRICE)
    return [f"{k}:{name}" if names[1:] else k for name in names for k in each] + list(CHANGES)


def score_file(
    source: Path, target: Path, model: Model, policy: Policy | None, options: ScoreOptions, run: Run
) -> Json:
    """Rows keep their order. Without an id column they are numbered from 0."""
    warnings, known, given = Warnings(), model.marginals, Counter[str]()
    assert known
    counts = known.counts(known.values[:0])
    with ExitStack() as stack:
        file = stack.enter_context(pq.ParquetFile(source, pre_buffer=False))
        write, total = writer(target, options.format, stack, warnings), file.metadata.num_rows
        weight, planned = _weight(file, model), None
        if policy and options.budget:
            exact, ranking = with_budget(policy, options.budget), run.stage("ranking", 0, 0.8)
            planned = _campaign(file, model, exact, options, warnings, ranking)
            run = run.stage("writing", 0.8, 1)

        def decided(frame: pl.DataFrame, numbers: Ints, features: Floats, rule: Policy) -> _Found:
            if planned:
                return _decisions(rule, planned, numbers), planned.warnings
            effects, notices = effects_at_stake(model, features, run.threads)
            keys = _keys(frame, numbers, rule, options)
            made = rule.decide(features, effects, None, options.explore, keys)
            return _decisions(rule, made, slice(None)), made.warnings + notices

        for frame, numbers in _batches(file, model, options):
            columns: dict[str, Any] = {"row": numbers} if options.id_column is None else {}
            columns |= {name: frame[name] for name in options.copied}
            with _counting_from(numbers[0]):
                features, notices = model.schema.encode_frame(frame)
                parts = [decided(frame, numbers, features, policy)] if policy else []
                if options.prices:
                    rows = Response.of(model, features, options.level, run.threads)
                    parts.append(_prices(frame, rows, options.prices))
                if options.include or not parts:
                    parts.append(_effects(features, model, options, run.threads))
            columns |= {name: cells for found, _ in parts for name, cells in found.items()}
            warnings.add(notices + parts[0][1], int(numbers[0]))
            write(
                pl.DataFrame({n: c for n, c in columns.items() if c is not None}, nan_to_null=True)
            )
            given.update(dict(columns["arm"].value_counts().rows()) if policy else {})
            counts += known.counts(
                features, np.fmax(as_numbers(frame[weight]), 0) if weight else None
            )
            run.report((numbers[-1] + 1) / total)
    drift = known.drift(model.schema.names, counts, total)
    told = {
        "rows": total,
        "columns": [n for n, c in columns.items() if c is not None],
        "drift": drift,
    }
    told |= {"shares": {arm: given[arm] / total for arm in policy.arms}} if policy else {}
    return told | {"warnings": warnings.merged() + drifted(drift)}


def _decisions(policy: Policy, made: Decisions, rows: Ints | slice) -> dict[str, Any]:
    cells = (
        pl.Series(policy.arms).gather(made.arm[rows]),
        made.net_gain[rows],
        *made.probabilities[:, rows],
    )
    return dict(zip(_decision_names(policy), cells, strict=True))


@contextmanager
def _counting_from(row: int) -> Iterator[None]:
    try:
        yield
    except InputError as error:
        offset = f" Rows are counted from row {row:,} of the dataset." if row else ""
        raise InputError(error.code, error.message + offset) from None


def _campaign(
    file: pq.ParquetFile,
    model: Model,
    policy: Policy,
    options: ScoreOptions,
    warnings: Warnings,
    run: Run,
) -> Decisions:
    """A first pass, which keeps a few numbers for each row and arm."""
    parts = []
    for frame, numbers in _batches(file, model, options):
        with _counting_from(numbers[0]):
            features = model.schema.encode_frame(frame)[0]
        effects, notices = effects_at_stake(model, features, run.threads)
        gains = policy.net_gains(effects)
        ranked, needs = policy.offers(features, effects, gains)
        draws = policy.draws(len(numbers), _keys(frame, numbers, policy, options))
        parts.append((ranked, needs + np.zeros(len(numbers)), gains, draws))
        warnings.add(notices, int(numbers[0]))
        run.report((numbers[-1] + 1) / file.metadata.num_rows)
    ranked, needs, gains, draws = (
        np.concatenate(each, axis=-1) for each in zip(*parts, strict=True)
    )
    return campaign(policy, (ranked, needs), gains, draws, options.explore, options.fill)


def _effects(features: Floats, model: Model, options: ScoreOptions, threads: int) -> _Found:
    asked = options.level, options.intervals, options.include
    arrays, prediction = predicted(model, features, *asked, threads)
    cells = [array[place] for place in range(len(model.effects)) for array in arrays.values()]
    return dict(zip(options.effect_names(model), cells, strict=True)), prediction.warnings


def _prices(frame: pl.DataFrame, rows: Response, pricing: Pricing) -> _Found:
    given = {
        name: terms.number_reader(name).read_column(frame[name]) for name in pricing.column_names()
    }
    found, own = best_prices(rows, pricing, given), terms.Terms(rows, given)
    found["current_price"] = own.named(own.read(pricing.current_price, "current_price"))
    columns = {}
    for name in _price_names(rows.model, pricing):
        key, _, treatment = name.partition(":")
        columns[name] = found[key][treatment] if isinstance(found[key], dict) else found[key]
    return columns, rows.warnings + found["warnings"]


def _keys(
    frame: pl.DataFrame, numbers: Ints, policy: Policy, options: ScoreOptions
) -> Hashes | None:
    """A row's draw follows from its id, or else its number, unless its features settle it."""
    if not (options.explore or options.budget) and (
        policy.distinct_rows or not policy.cutoff.lottery
    ):
        return None
    keys = scramble(numbers.astype(np.uint64))
    if options.id_column is not None:
        ids = frame[options.id_column]
        keys = np.where(ids.is_null().to_numpy(), keys, hash_ids(ids))
    return keys ^ np.uint64(options.seed)


def _weight(file: pq.ParquetFile, model: Model) -> str | None:
    """The model's, if this dataset has it: the training rows' marginals are weighted."""
    name, schema = model.spec.weight, pl.Schema(file.schema_arrow)
    return name if name and name in schema and schema[name].is_numeric() else None


def _batches(
    file: pq.ParquetFile, model: Model, options: ScoreOptions
) -> Iterator[tuple[pl.DataFrame, Ints]]:
    """With their rows' numbers."""
    # Some column must be read to learn how many rows a batch has.
    names = options.needed(model) or file.schema_arrow.names[:1]
    names += [weight] if (weight := _weight(file, model)) and weight not in names else []
    width = len(names) + len(options.effect_names(model)) // 4
    size = max(1, min(_ROWS, model.max_rows or _ROWS, _CELLS // width))
    if options.prices:
        size = min(size, MAX_TRIALS // check_pricing(model, options.prices))
    done = 0
    for group in range(file.num_row_groups):
        for batch in file.iter_batches(size, [group], names, use_threads=False):
            yield pl.DataFrame(batch), np.arange(done, done := done + len(batch))
