import numpy as np
import polars as pl
import pytest

from engine.core.run import Run
from engine.decisions import scoring
from engine.fit import fit
from engine.spec.spec import ModelSpec
from tests.decision_data import FOREST


@pytest.mark.parametrize("kind", ["csv", "parquet"])
@pytest.mark.parametrize("features", [["x"], []])
def test_batches_join_up_and_warnings_count_rows_over_the_file(
    tmp_path, monkeypatch, kind, features
):
    rng = np.random.default_rng(0)
    frame = pl.DataFrame({"x": rng.random(300), "t": rng.random(300) < 0.5, "y": rng.random(300)})
    spec = ModelSpec(outcome="y", treatment="t", features=features, estimator=FOREST)
    model = fit(frame, spec).model
    new = frame.with_columns(frame["x"].clone().scatter([3, 250], 9.0))
    new.write_parquet(tmp_path / "in", row_group_size=200)
    monkeypatch.setattr(scoring, "_ROWS", 70)
    options = scoring.ScoreOptions(format=kind, intervals=False)
    found = scoring.score_file(tmp_path / "in", tmp_path / "out", model, None, options, Run())
    table = getattr(pl, f"read_{kind}")(tmp_path / "out")
    assert table.columns == ["row", "estimate:true"] and table["row"].to_list() == list(range(300))
    expected = model.predict(model.schema.encode_frame(new)[0]).estimate[0]
    assert table["estimate:true"].to_list() == expected.tolist()
    assert [(w["rows"], w["count"]) for w in found["warnings"]] == [([3, 250], 2)] * len(features)
