"""Predictions with intervals under wrk, beside EconML's default causal forest behind FastAPI.

python -m bench.serving

Every model is fitted at its defaults on 30,000 × 20, and each server is one process.
"""

import io
import json
import subprocess
import sys
import time
from contextlib import suppress

import httpx
import orjson

from bench.fits import draw_of
from bench.peer_server import ROWS
from bench.tables import print_table, verdict
from engine.spec.registry import ESTIMATORS
from tests.running import Process, Service, free_port

FASTEST = ("causal_forest", "orthogonal_forest", "dml")
JSON = {"Content-Type": "application/json"}
ARROW = dict.fromkeys(("Content-Type", "Accept"), "application/vnd.apache.arrow.stream")
SCRIPT = """
wrk.method = "POST"
wrk.headers["Content-Type"] = "application/json"
local bodies, turn = {%s}, 0
request = function()
  turn = turn %% #bodies + 1
  return wrk.format(nil, nil, nil, bodies[turn])
end
done = function(all, latency)
  io.write(string.format("\\n[%%f, %%f, %%f, %%d]", all.requests / all.duration * 1e6,
    latency:percentile(50) / 1e3, latency:percentile(99) / 1e3, all.errors.status))
end
"""


def load(script, url, connections, seconds=3):
    """Requests a second, and the median and 99th percentile in milliseconds."""
    command = ["wrk", "-t1", f"-c{connections}", f"-d{seconds}s", "-s", script, url]
    output = subprocess.run(command, capture_output=True, text=True, check=True).stdout
    *figures, failures = json.loads(output.splitlines()[-1])
    assert not failures, output
    return figures


def median_seconds(url, body, headers, repeats=7):
    times = []
    with httpx.Client(timeout=120, trust_env=False) as client:
        for _ in range(repeats):
            start = time.perf_counter()
            client.post(url, content=body, headers=headers).raise_for_status()
            times.append(time.perf_counter() - start)
    return sorted(times)[repeats // 2]


def measure_peer(folder, script, batch):
    port = free_port()
    url = f"http://127.0.0.1:{port}"
    server = Process([sys.executable, "-m", "bench.peer_server", str(port)], folder / "peer.log")

    def up():
        with suppress(httpx.TransportError):
            return httpx.post(f"{url}/empty", trust_env=False)

    try:
        server.start().await_true(up)
        return (
            max(load(script, f"{url}/predict", connections)[0] for connections in (1, 8)),
            load(script, f"{url}/empty", 1)[1],
            median_seconds(f"{url}/predict", batch, JSON),
        )
    finally:
        server.stop()


def while_fitting(service, script, spec):
    url = f"{service.url}/v1/models/causal_forest/predict"
    idle = load(script, url, 1, 5)[2]
    slow = spec | {"name": "slow", "estimator": {"type": "causal_forest", "trees": 10_000}}
    job = service.call("POST", "/v1/models", slow)
    time.sleep(1)
    busy = load(script, url, 1, 5)[2]
    assert service.call("GET", f"/v1/jobs/{job['id']}")["status"] == "running"
    service.call("POST", f"/v1/jobs/{job['id']}/cancel")
    row = ["`causal_forest`", f"{idle:.2f} ms", f"{busy:.2f} ms", verdict(busy / idle, "≤", 3, "×")]
    print_table(["99th percentile", "Idle", "During a fit", "Ratio (3×)"], [row])


def main(service):
    draw = draw_of(ROWS)
    frame = draw.frame().select(draw.names).head(10_000)
    script = service.folder / "rows.lua"
    bodies = (json.dumps({"rows": [row]}) for row in frame.head(500).to_dicts())
    script.write_text(SCRIPT % ", ".join(f"[==[{body}]==]" for body in bodies))
    batch, table = orjson.dumps({"rows": frame.to_dicts()}), io.BytesIO()
    frame.write_ipc_stream(table)
    peer_rate, empty, peer_batch = measure_peer(service.folder, script, batch)
    print(
        f"EconML: {peer_rate:.0f} requests a second, and 10,000 rows in {peer_batch * 1e3:.0f} ms."
    )
    print(f"An empty route's median: {empty:.2f} ms. Ready in {service.ready_seconds:.1f} s.\n")
    spec, rows = draw.spec(dataset=service.upload(draw.frame())), []
    for name in sorted(ESTIMATORS.keys() - {"stratified"}):
        service.fit(**spec, name=name, estimator=name)
        url = f"{service.url}/v1/models/{name}/predict"
        by_json = median_seconds(url, batch, JSON)
        by_arrow = median_seconds(url, table.getvalue(), ARROW)
        rate, median = load(script, url, 8)[0], load(script, url, 1, 2)[1]
        forest = name.endswith("forest")
        faster = 30 if name in FASTEST else 15
        rows.append(
            [
                f"`{name}`",
                f"{rate:,.0f}",
                f"{verdict(rate / peer_rate, '≥', faster, '×')} ({faster}×)",
                f"{median:.2f} ms, {verdict(median / empty, '≤', 3 if forest else 1e9, '×')}",
                f"{by_json * 1e3:.0f} ms, {verdict(peer_batch / by_json, '≥', 2 * forest, '×')}",
                f"{by_arrow * 1e3:.0f} ms, {verdict(peer_batch / by_arrow, '≥', 4 * forest, '×')}",
            ]
        )
    header = ["One row", "Requests a second", "÷ EconML's (target)", "Median, ÷ empty (forests 3×)"]
    print_table([*header, "10,000 rows, JSON (forests 2×)", "Arrow (forests 4×)"], rows)
    while_fitting(service, script, spec)


if __name__ == "__main__":
    with Service(threads=2) as running:
        main(running)
