"""Models and policies, by reference."""

import html
import io
import json
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from os import PathLike
from pathlib import Path
from typing import TYPE_CHECKING, Any, ClassVar

import httpx
import pyarrow as pa
import pyarrow.parquet as pq

from cate_client.frames import Frame, like, stream, to_arrow
from cate_client.transport import Json, ServiceError, dumps, path, warn

if TYPE_CHECKING:
    from cate_client.client import Client

# Well under the service's default limits. A batch that it still finds too large is halved.
BATCH_BYTES, BATCH_ROWS = 32 * 2**20, 250_000
_ARROW = "application/vnd.apache.arrow.stream"
_Reader = Callable[[httpx.Response], tuple[pa.Table, list[Json]]]


class _Served:
    _plural: ClassVar[str]

    def __init__(self, client: "Client", ref: str) -> None:
        self.client, self.ref, self._http = client, ref, client.transport
        self._known: Json | None = None

    def __repr__(self) -> str:
        return f"{type(self).__name__}({self.ref!r})"

    @property
    def info(self) -> Json:
        """All that the service says of it. A name or an alias is looked up each time."""
        found: Json = self._known or self._http.call("GET", path(self._plural, self.ref))
        self._known = found if self.ref.partition("@")[2].isdecimal() else None
        return found

    def set_alias(self, alias: str) -> None:
        """Point an alias, such as `production`, at this version."""
        name, version = (info := self.info)["name"], info["version"]
        self._http.send("PUT", path(self._plural, name, "aliases", alias), {"version": version})

    def delete_alias(self, alias: str) -> None:
        self._http.send("DELETE", path(self._plural, self.ref.partition("@")[0], "aliases", alias))

    def delete(self, every_version: bool = False) -> None:
        ref = self.ref.partition("@")[0] if every_version else self.ref
        self._http.send("DELETE", path(self._plural, ref), params={"all": every_version})

    def _ask(self, url: str, frame: Frame, model: Json, options: Json, read: _Reader) -> Frame:
        """`url` names an exact version, so that one answers every batch."""
        table = to_arrow(
            frame, [f["name"] for f in model["schema"]["features"]] + [*_columns(options)]
        )
        eligible = options.get("eligible_arms")
        by_row = bool(eligible) and isinstance(eligible[0], list | tuple)  # type: ignore[index]
        # A budget is for all the rows together.
        whole = "budget" in options

        def answer(start: int, size: int) -> Iterator[pa.Table]:
            part = table.slice(start, size)
            body: Json | bytes = stream(part)
            query = {name: dumps(value) for name, value in options.items()}
            if by_row:
                own = {"eligible_arms": options["eligible_arms"][start : start + size]}
                body, query = options | own | {"columns": part.to_pydict()}, {}
            try:
                reply = self._http.send("POST", url, body, params=query, headers={"Accept": _ARROW})
            except ServiceError as error:
                if error.status == 413 and len(part) > 1 and not whole:
                    yield from answer(start, half := len(part) // 2)
                    yield from answer(start + half, len(part) - half)
                    return
                if start:
                    error.problem["detail"] += f" Rows are counted from row {start:,}."
                raise
            found, notices = read(reply)
            warn(notices, start)
            yield found

        rows = len(table) or 1
        size = rows if whole else max(min(BATCH_ROWS, BATCH_BYTES * rows // (table.nbytes + 1)), 1)
        parts = [part for start in range(0, rows, size) for part in answer(start, size)]
        return like(frame, pa.concat_tables(parts, promote_options="permissive"))


class Model(_Served):
    """Each method's further options are those of its route."""

    _plural = "models"

    @property
    def average_effects(self) -> list[Json]:
        return list(self.info["average_effects"])

    def _rows(self, route: str, frame: Frame, options: Json, read: _Reader) -> Frame:
        info = self.info
        return self._ask(path("models", info["model"], route), frame, info, options, read)

    def predict(self, frame: Frame, **options: Any) -> Frame:
        """Columns such as `estimate:1` and `lower:1`, and whatever `include` asks for."""
        return self._rows("predict", frame, options, _from_arrow)

    def prices(self, frame: Frame, **options: Any) -> Frame:
        return self._rows("prices", frame, options, _from_json)

    def doses(self, frame: Frame, **options: Any) -> Frame:
        return self._rows("doses", frame, options, _from_json)

    def curve(self, frame: Frame, at: Sequence[float], reference: float, **options: Any) -> Frame:
        """Columns such as `estimate:OUTCOME:DOSE`."""

        def read(reply: httpx.Response) -> tuple[pa.Table, list[Json]]:
            found = reply.json()
            grids = {"extrapolated": found["extrapolated"]} | {
                f"{key}:{curve['outcome']}": curve[key]
                for curve in found["curves"]
                for key in ("estimate", "lower", "upper")
                if curve[key] is not None
            }
            columns = {
                f"{n}:{dose:.15g}": [row[k] for row in grid]
                for n, grid in grids.items()
                for k, dose in enumerate(at)
            }
            return pa.table(columns), found["warnings"]

        return self._rows("curve", frame, {"at": list(at), "reference": reference} | options, read)

    def _post(self, route: str, body: Json) -> Json:
        found: Json = self._http.call("POST", path("models", self.ref, route), body)
        warn(found["warnings"])
        return found

    def groups(self, by: Any = (), **options: Any) -> Json:
        """`groups`, `contrasts` and `tests`, each a list that a frame can be made from."""
        return self._post("groups", {"by": by} | options)

    def weights(self, row: Json, **options: Any) -> Json:
        return self._post("weights", {"rows": [row]} | options)

    def evaluate(self, data: Any = "holdout", **options: Any) -> Json:
        """On a frame, a file or a dataset. `policy` and `compare` take objects or references."""
        with self.client.lent(data) as dataset:
            return self._http.run(
                path("models", self.ref, "evaluations"), _refs(options) | {"dataset": dataset}
            )

    def score(self, data: Any, **options: Any) -> Any:
        """The result of `scores`, with its file as `table`: a frame like `data`, or else Arrow."""
        with self.client.lent(data) as dataset:
            body = _refs(options) | {"dataset": dataset, "format": "parquet"}
            found = self._http.run(path("models", self.ref, "scores"), body)
        file = self._http.send("GET", path("jobs", found["job"], "files", "scores.parquet"))
        return found | {"table": like(data, pq.read_table(io.BytesIO(file.content)))}

    def learn_policy(self, name: str | None = None, **options: Any) -> "Policy":
        body = {"name": name or self.ref.partition("@")[0], "model": self.ref} | options
        return Policy(self.client, self._http.run(path("policies"), body)["policy"])

    def export(self, file: str | PathLike[str]) -> None:
        Path(file).write_bytes(self._http.send("GET", path("models", self.ref, "export")).content)

    def report(self, **options: Any) -> str:
        """One HTML page. A notebook shows it for the model itself."""
        return self._http.send("GET", path("models", self.ref, "report"), params=options).text

    def _repr_html_(self) -> str | None:
        with suppress(ServiceError):  # A key that may only predict gets the plain name.
            page = html.escape(self.report())
            return f'<iframe sandbox srcdoc="{page}" width="100%" height="700"></iframe>'
        return None


class Policy(_Served):
    _plural = "policies"

    def decide(self, frame: Frame, **options: Any) -> Frame:
        """The columns `arm`, `net_gain`, `probability`, `probability:ARM` and any `reasons`."""
        info = self.info
        model = self.client.model(info["model"]).info
        return self._ask(
            path("policies", info["policy"], "decide"), frame, model, options, _from_json
        )


def _refs(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _refs(each) for key, each in value.items()}
    return list(map(_refs, value)) if isinstance(value, list) else getattr(value, "ref", value)


def _columns(options: Json) -> Iterator[str]:
    """Those that options name, as in `{"column": "cost"}`."""
    for key, value in options.items():
        if isinstance(value, dict):
            yield from _columns(value)
        elif key in ("column", "key_column") and value is not None:
            yield value


def _from_arrow(reply: httpx.Response) -> tuple[pa.Table, list[Json]]:
    table = pa.ipc.open_stream(reply.content).read_all()
    return table.replace_schema_metadata(), json.loads(table.schema.metadata[b"warnings"])


def _from_json(reply: httpx.Response) -> tuple[pa.Table, list[Json]]:
    found, columns = reply.json(), {}
    notices = found.pop("warnings")
    for key, value in found.items():
        if key == "reasons":
            columns[key] = [each if isinstance(each, str) else _reason(each) for each in value]
        elif isinstance(value, dict):
            stem = "probability" if key == "probabilities" else key
            columns |= {f"{stem}:{name}": cells for name, cells in value.items()}
        elif isinstance(value, list):
            columns[key] = value
    return pa.table(columns), notices


def _reason(parts: list[Json]) -> str:
    return ", ".join(f"{p['feature']} = {p['value']} ({p['contribution']:+.3g})" for p in parts)
