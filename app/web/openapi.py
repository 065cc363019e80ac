"""What FastAPI cannot infer for the OpenAPI document: errors, keys and hand-declared bodies."""

from typing import Any

from app.web.access import PROBES
from app.web.routing import CLEAN_UP, schema_of
from app.web.schemas import Problem

DESCRIPTION = """\
Upload a table, fit a model of how a treatment's effect varies, and predict effects with intervals.

The examples work as they stand when tried from top to bottom. Try both examples of
`POST /v1/models`: `prices` needs the second. If the service has keys, enter one under
**Authorize** first.
"""

# The order of Swagger UI's sections. Any other tag goes after these, and before "Clean up".
FIRST_TAGS = ("Datasets", "Models", "Jobs", "Predict", "Releases", "Decisions", "Downloads")

V2_ERROR = {"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}}


def complete(document: dict[str, Any], keyed: bool) -> dict[str, Any]:
    components = document["components"]
    schemas = components["schemas"]
    used = []
    for path, operations in document["paths"].items():
        for operation in operations.values():
            used += operation.get("tags", ())
            responses = operation["responses"]
            responses.pop("422", None)
            content = (
                {"application/json": {"schema": V2_ERROR}}
                if path.startswith("/v2")
                else {"application/problem+json": {"schema": schema_of(Problem)}}
            )
            responses["4XX"] = {"description": "The request is at fault.", "content": content}
            responses["5XX"] = {
                "description": "Overloaded or cut off from a server (503, with `Retry-After`), or "
                "out of space (507).",
                "content": content,
            }
            if keyed and not PROBES.fullmatch(path):
                operation["security"] = [{"key": []}]
    _hoist(document["paths"], schemas)
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    # Client generators cannot write a default that is an object. The service fills it in anyway.
    for schema in schemas.values():
        for field in schema.get("properties", {}).values():
            if isinstance(field.get("default"), dict):
                del field["default"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    tags = dict.fromkeys(tag for tag in (*FIRST_TAGS, *used) if tag in used)
    ordered = sorted(tags, key=lambda tag: (tag.startswith(CLEAN_UP), tag == CLEAN_UP))
    document["tags"] = [{"name": tag} for tag in ordered]
    return document


def _hoist(node: Any, schemas: dict[str, Any]) -> None:
    if isinstance(node, dict):
        for name, schema in node.pop("$defs", {}).items():
            schemas.setdefault(name, schema)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _hoist(child, schemas)
