"""EconML's default causal forest behind FastAPI, with an empty route to compare with.

python -m bench.peer_server PORT
"""

import sys

import numpy as np
import uvicorn
from fastapi import FastAPI, Request, Response
from pydantic import BaseModel

from bench.fits import draw_of
from bench.peers import econml_model

ROWS = 30_000


class Rows(BaseModel):
    rows: list[dict[str, float]]


class Effects(BaseModel):
    estimate: list[float]
    lower: list[float]
    upper: list[float]


def make_app():
    draw, app = draw_of(ROWS), FastAPI()
    # Its default of all cores is faster for a batch, and one thread for a single row.
    single = econml_model("causal_forest").fit(draw.outcome, draw.treatment, X=draw.features)
    threaded = econml_model("causal_forest")
    threaded.n_jobs = -1
    threaded.fit(draw.outcome, draw.treatment, X=draw.features)

    @app.post("/empty")
    async def empty(request: Request) -> Response:
        await request.body()
        return Response(b"{}", media_type="application/json")

    def predict(body: Rows) -> Effects:
        features = np.array([[row[name] for name in names] for row in body.rows])
        found = (single if len(features) == 1 else threaded).effect_inference(features)
        lower, upper = (np.ravel(bound).tolist() for bound in found.conf_int())
        return Effects(estimate=np.ravel(found.point_estimate).tolist(), lower=lower, upper=upper)

    names = draw.names
    app.post("/predict")(predict)
    return app


if __name__ == "__main__":
    uvicorn.run(make_app(), host="127.0.0.1", port=int(sys.argv[1]), log_level="warning")
