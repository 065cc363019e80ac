"""A label that few rows hold cannot be read from a model, new or old, and keeps its effect."""

import io
import json
import shutil

import numpy as np
import polars as pl
import pytest

from tests.services import QUICK, copy_model, make_service, new_name
from tests.stored.make import RELEASES, people
from tests.stored.test_releases import holds

MODELS = ("emails", "causal_tree", "stratified", "sizes")


@pytest.fixture(scope="module")
def old(tmp_path_factory):
    service = make_service(tmp_path_factory.mktemp("people"), workers=0)
    shutil.unpack_archive(RELEASES / "format_2_people.tar.xz", service.data_dir, filter="data")
    with service:
        yield service


@pytest.fixture(scope="module")
def new(service):
    service.asked = people(service)
    return service


@pytest.fixture(params=["old", "new"])
def either(request):
    return request.getfixturevalue(request.param)


def names_nobody(service, *paths):
    for path in paths:
        reply = service.http.get(path)
        assert reply.is_success and b"@exam" not in reply.content.lower(), path


def test_no_route_or_export_names_a_person(either):
    for name in MODELS:
        names_nobody(either, *(f"/v1/models/{name}{part}" for part in ("", "/report", "/export")))
    names_nobody(either, "/v1/policies/tree", "/v1/jobs", "/")
    email, contact = either.model("emails")["schema"]["features"]
    assert (email["labels"], email["hidden_labels"]) == ([], 900)
    assert contact["labels"] == ["office 0", "office 1", "office 2"]
    rules = either.model("causal_tree")["details"]["rules"], either.call("GET", "/v1/policies/tree")
    assert all("office 2" in str(each) and "(rare label " in str(each) for each in rules)


def test_an_old_model_answers_as_it_did_and_so_does_its_export(old):
    for path, body, then in json.loads((old.data_dir / "answers.json").read_text()):
        holds(old.call("POST", path, body), then, (path,))
        if path.endswith("predict"):
            copy = copy_model(old, then["model"], old, new_name())
            holds(old.predict(copy, **body)["effects"], then["effects"], (path,))


def test_an_old_file_is_sealed_when_it_is_imported(old, service):
    for file in old.data_dir.glob("files/*/job-*/model.safetensors"):
        path = f"/v1/models/import?name={new_name()}"
        model = service.call("POST", path, content=file.read_bytes())
        names_nobody(service, *(f"/v1/models/{model['model']}{part}" for part in ("", "/export")))
        for feature in model["schema"]["features"]:
            assert feature["name"] != "contact" or len(feature["labels"]) == 3


def test_a_hidden_label_keeps_its_effect_whatever_its_case(new):
    asked = {"contact": ["p1@example.org", " P1@Example.org", "p2@example.org", "who@example.org"]}
    reply = new.predict("causal_tree", columns=asked)
    assert reply["effects"][0]["estimate"][0] == reply["effects"][0]["estimate"][1]
    assert [(each["code"], each["rows"]) for each in reply["warnings"]] == [("unseen_label", [3])]


def test_single_and_double_precision_are_one_label(either):
    sizes = [0.1, 0.2, 0.3]
    frame = pl.DataFrame({"size": sizes, "contact": ["office 0", "office 1", "office 2"]})
    single = frame.cast({"size": pl.Float32})
    bodies = [json.dumps({"rows": each.to_dicts()}) for each in (frame, single)]
    for body in (*bodies, single.write_ipc(None).getvalue()):
        for name in ("sizes", "stratified"):
            reply = either.call("POST", f"/v1/models/{name}/predict", content=body)
            assert reply["effects"][0]["estimate"] == pytest.approx([10, 20, 30], abs=5)
            assert "unseen_label" not in str(reply["warnings"])


def test_long_labels_fit_and_are_told_apart(service):
    random, rows = np.random.default_rng(0), np.arange(9000)
    note = ["x" * 12_000 + str(k if k >= 400 else k % 2) for k in rows]
    arm = random.integers(2, size=len(rows))
    table = {"note": note, "t": arm, "y": 9 * arm * (rows < 400) * (rows % 2) + random.random(9000)}
    spec = {"outcome": "y", "treatment": "t", "features": ["note"], "propensity": "randomized"}
    file = io.BytesIO()
    pl.DataFrame(table).write_parquet(file)
    job = service.fit(
        name=new_name(), dataset=service.upload(file.getvalue()), estimator=QUICK, **spec
    )
    reply = service.predict(job["model"], columns={"note": note[:2]})
    low, high = reply["effects"][0]["estimate"]
    assert high - low > 6 and not reply["warnings"]
    assert service.model(job["model"])["bytes"] < 2_000_000
