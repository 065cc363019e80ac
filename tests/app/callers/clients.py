# /// script
# dependencies = ["kserve==0.21.*", "tritonclient[http]==2.76.*", "openapi-python-client==0.29.*"]
# ///
"""Call a service with other people's clients at their defaults, and print what they return.

These clients pin old releases of libraries that the service uses, so they have an environment of
their own: `uv run --script clients.py URL MODEL@VERSION CSV_FILE`.
"""

import asyncio
import json
import subprocess
import sys
from pathlib import Path

import kserve
import numpy as np
import tritonclient.http as triton
from tritonclient.utils import InferenceServerException

URL, REF, TABLE = sys.argv[1:]
NAME, VERSION = REF.split("@")
INPUTS = {
    "age": ("FP64", np.array([25.0, np.nan])),
    "visits": ("INT32", np.array([4, 2], np.int32)),
    "region": ("BYTES", np.array(["north", "south"], object)),
}


def with_triton():
    client = triton.InferenceServerClient(URL.removeprefix("http://"))
    assert client.is_server_live() and client.is_server_ready()
    assert client.is_model_ready(NAME, VERSION) and not client.is_model_ready("absent")
    assert "binary_tensor_data" in client.get_server_metadata()["extensions"]
    assert [tensor["name"] for tensor in client.get_model_metadata(NAME)["inputs"]] == list(INPUTS)

    def tensors(**options):
        return [
            triton.InferInput(name, [2], datatype).set_data_from_numpy(values, **options)
            for name, (datatype, values) in INPUTS.items()
        ]

    lower = client.infer(NAME, tensors()).as_numpy("lower")
    wanted = [triton.InferRequestedOutput("lower", binary_data=False)]
    as_json = client.infer(NAME, tensors(binary_data=False), VERSION, wanted)
    assert (as_json.as_numpy("lower") == lower).all()
    try:
        client.infer(NAME, tensors()[1:])
    except InferenceServerException as error:
        return {"lower": lower.tolist(), "error": error.message()}


async def with_kserve():
    async with kserve.InferenceRESTClient(kserve.RESTConfig(protocol="v2")) as client:
        assert await client.is_server_live(URL) and await client.is_server_ready(URL)
        assert await client.is_model_ready(URL, REF)
        tensors = []
        for name, (datatype, values) in INPUTS.items():
            tensors.append(kserve.InferInput(name, [2], datatype))
            tensors[-1].set_data_from_numpy(values)
        reply = await client.infer(URL, kserve.InferRequest(REF, tensors), REF)
        return {"lower": reply.get_output_by_name("lower").as_numpy().tolist()}


def with_generated_client():
    Path("config.json").write_text('{"post_hooks": []}')
    options = f"--url {URL}/openapi.json --meta none --output-path generated --config config.json"
    command = [sys.executable, "-m", "openapi_python_client", "generate", *options.split()]
    subprocess.run(command, check=True, stdout=sys.stderr)
    sys.path.insert(0, ".")
    from generated import Client, models, types
    from generated.api.datasets import upload_dataset
    from generated.api.models import fit_model
    from generated.api.predict import predict

    client = Client(URL, timeout=120)
    with open(TABLE, "rb") as file:
        dataset = upload_dataset.sync(client=client, body=types.File(file))
    request = models.FitRequest(
        name=f"{NAME}-generated",
        dataset=dataset.id,
        outcome="spend",
        treatment="coupon",
        features=list(INPUTS),
        estimator=models.CausalForest(trees=100),
    )
    job = fit_model.sync(client=client, body=request, prefer="wait=60")
    rows = [{"age": 25, "visits": 4, "region": "north"}]
    reply = predict.sync(
        job.model, client=client, body=models.PredictRequest.from_dict({"rows": rows})
    )
    return {"estimate": reply.effects[0].estimate}


found = {"triton": with_triton(), "kserve": asyncio.run(with_kserve())}
print(json.dumps(found | {"generated": with_generated_client()}))
