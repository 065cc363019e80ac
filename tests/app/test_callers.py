"""The Open Inference Protocol, and clients that we did not write."""

import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

from app import examples
from tests.servers import program
from tests.services import ROOT, spec

CLIENTS = Path(__file__).parent / "callers/clients.py"
LENGTH = "Inference-Header-Content-Length"


def test_triton_kserve_and_a_generated_client(service, quick_model, tmp_path):
    command = [program("uv"), "run", "--quiet", "--python", sys.executable, "--script", CLIENTS]
    arguments = [service.url, quick_model, ROOT / "examples/coupons.csv"]
    # Without bytecode, compiling the clients' libraries is most of every run.
    options = {"cwd": tmp_path, "env": os.environ | {"PYTHONDONTWRITEBYTECODE": ""}}
    ended = subprocess.run([*command, *arguments], capture_output=True, text=True, **options)
    assert ended.returncode == 0, ended.stderr
    found = json.loads(ended.stdout)
    columns = {"age": [25, None], "visits": [4, 2], "region": ["north", "south"]}
    lower = [[x] for x in service.predict(quick_model, columns=columns)["effects"][0]["lower"]]
    assert found["triton"]["lower"] == found["kserve"]["lower"] == lower
    assert "age" in found["triton"]["error"]
    assert found["generated"]["estimate"] == pytest.approx([12], abs=2)


@pytest.fixture(scope="module")
def path(service):
    """A model of two numeric features and two effects."""
    treatment = {"column": "region", "control": "north"}
    request = spec(treatment=treatment, features=["age", "visits"])
    return f"/v2/models/{service.fit(**request)['model']}/infer"


@pytest.mark.parametrize("rows", [3, 300])
def test_one_matrix_gives_what_predict_gives(service, path, rows):
    frame = examples.table(rows).select("age", "visits")
    matrix = frame.to_numpy().astype("<f4")
    expected = service.predict(path.split("/")[3], rows=frame.to_dicts(), level=0.5)["effects"]
    tensor = {"name": "input", "shape": [rows, 2], "datatype": "FP32"}
    request = {"id": "7", "parameters": {"level": 0.5}, "outputs": [{"name": "upper"}]}
    packed = tensor | {"parameters": {"binary_data_size": matrix.nbytes}}
    head = json.dumps(request | {"inputs": [packed]}).encode()
    replies = [
        service.call("POST", path, request | {"inputs": [tensor | {"data": matrix}]}),
        service.call(
            "POST", path, content=head + matrix.tobytes(), headers={LENGTH: str(len(head))}
        ),
    ]
    for reply in replies:
        (output,) = reply["outputs"]
        upper = np.reshape(output["data"], output["shape"])
        assert upper.T.tolist() == [effect["upper"] for effect in expected]
        assert reply["id"] == "7"
        assert json.loads(reply["parameters"]["effects"])[1] == {"treatment": "west"}


@pytest.mark.parametrize(
    ("tensor", "raw", "told"),
    [
        ({"shape": [2, 3], "data": [1] * 6}, b"", "shape"),
        ({"shape": [2, 2], "data": [1] * 3}, b"", "3 values"),
        ({"shape": [2, 2], "data": [[1], [1, 1, 1]]}, b"", "rows"),
        ({"shape": [1, 2]}, b"", "neither"),
        ({"shape": [1, 2], "parameters": {"binary_data_size": 16}}, b"1" * 15, "bytes"),
        ({"shape": [1, 2], "parameters": {"binary_data_size": 16}}, b"1" * 17, "add up"),
        ({"shape": [1, 2], "datatype": "FP128", "data": [1, 1]}, b"", "datatype"),
    ],
)
def test_bad_tensors_get_the_protocols_error(service, path, tensor, raw, told):
    head = json.dumps({"inputs": [{"name": "input", "datatype": "FP64", **tensor}]}).encode()
    reply = service.http.post(path, content=head + raw, headers={LENGTH: str(len(head))})
    assert (reply.status_code, reply.headers["content-type"]) == (400, "application/json")
    assert told in reply.json()["error"]
