"""A lost or damaged stored file is named as the service's fault, and is never handed out."""

import re

import psutil
import pytest

from app import examples
from tests.services import ROWS, copy_model, new_name, refused, spec

DAMAGE = {
    "missing": lambda path: path.unlink(),
    "cut short": lambda path: path.write_bytes(path.read_bytes()[:100]),
    "one bit": lambda path: path.write_bytes(flipped(path.read_bytes())),
}


def flipped(content):
    middle = len(content) // 2
    return content[:middle] + bytes([content[middle] ^ 1]) + content[middle + 1 :]


def stored(service, owner, name):
    (path,) = service.data_dir.glob(f"files/*/*-{owner}*/{name}")
    return path


def blames_the_service(reply):
    assert refused(reply, 500, "backup")["code"] == "stored_file_damaged"


@pytest.mark.parametrize("how", DAMAGE)
def test_damage_to_each_kind_of_file(service, how):
    http, harm = service.http, DAMAGE[how]
    dataset = service.upload(examples.table(400))
    job = service.fit(**spec(dataset=dataset))
    model = f"/v1/models/{job['model']}"
    scores = service.run(f"{model}/scores", {"dataset": dataset, "format": "csv"})
    harm(stored(service, scores["id"], "scores.csv"))
    blames_the_service(http.get(scores["result"]["url"]))

    before = service.predict(job["model"], rows=ROWS)
    harm(stored(service, job["id"], "model.safetensors"))
    assert service.predict(job["model"], rows=ROWS) == before
    blames_the_service(http.get(f"{model}/export"))

    unloaded = service.fit(**spec(dataset=dataset))
    harm(stored(service, unloaded["id"], "model.safetensors"))
    blames_the_service(http.post(f"/v1/models/{unloaded['model']}/predict", json={"rows": ROWS}))

    harm(stored(service, job["id"], "evidence.safetensors"))
    blames_the_service(http.post(f"{model}/groups", json={"by": ["age"]}))

    harm(stored(service, dataset, "data.parquet"))
    blames_the_service(http.post(f"{model}/weights", json={"rows": ROWS[:1]}))
    failed = service.wait(service.call("POST", "/v1/models", spec(dataset=dataset)))
    assert (failed["error"]["status"], failed["error"]["code"]) == (500, "stored_file_damaged")
    for path in (model, f"/v1/datasets/{dataset}"):
        service.call("DELETE", path)


def test_a_loaded_model_holds_no_file_and_goes_when_it_is_deleted(service, quick_model):
    def cached():
        return float(
            re.search(r'cache_bytes{kind="model"} (.+)', service.http.get("/metrics").text)[1]
        )

    service.predict(quick_model, rows=ROWS)
    name, before = new_name(), cached()
    for _ in range(3):
        service.predict(copy_model(service, quick_model, service, name), rows=ROWS)
    api = psutil.Process(service.process.pid)
    assert not [each for each in api.open_files() + api.memory_maps() if "/files/" in each.path]
    assert cached() > before
    service.call("DELETE", f"/v1/models/{name}?all=true")
    assert cached() == before
