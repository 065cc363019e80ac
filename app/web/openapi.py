"""What FastAPI cannot infer for the OpenAPI document: errors, keys and hand-declared bodies."""

from typing import Any

from app.web.access import PROBES
from app.web.glossary import MEANINGS
from app.web.routing import CLEAN_UP, schema_of
from app.web.schemas import Problem
from store.problems import problem

DESCRIPTION = """\
Upload a table, fit a model of how a treatment's effect varies, and predict effects with intervals.

**The tour:** open each route from top to bottom, and press **Execute**. The examples work as they
stand, as often as you like, and touch only what is named `swagger-tour`. The two that take a file
can be skipped. If the service has keys, enter one under **Authorize** first.

An **effect** is how much the outcome of a row changes because of the treatment: an arm against
control, or one more unit of a dose. `estimate` is the best guess at it, and `lower` and `upper`
are the ends of an interval that holds it at the stated `level`.

An **error** is an object whose `detail` names the cause and the remedy, and whose `code` never
changes. The [home page](./) lists your models and their reports.
"""

# The order of Swagger UI's sections. Any other tag goes after these, and before "Clean up".
FIRST_TAGS = (
    "Start here",
    "Datasets",
    "Models",
    "Jobs",
    "Predict",
    "Releases",
    "Decisions",
    "Downloads",
)

# By status: its meaning, and an example's code and detail.
ERRORS = {
    401: ("No valid key.", "unauthorized", "Send a valid API key as `Authorization: Bearer KEY`."),
    404: (
        "No such dataset, job, name, version or alias.",
        "not_found",
        "There is no model 'cupons'. Did you mean 'coupons'?",
    ),
    409: (
        "Something depends on what would be deleted, or a model's dataset is gone.",
        "alias_in_use",
        "The alias 'production' points at coupons@1. Move or delete the alias first.",
    ),
    413: (
        "The body or its reply is past a limit.",
        "too_many_rows",
        "Send them in parts, or upload them and use `scores`.",
    ),
    422: (
        "The options, file or rows are at fault.",
        "unknown_column",
        "The dataset has no column 'Spend'. Did you mean 'spend'?",
    ),
}
V2_ERROR = {"type": "object", "required": ["error"], "properties": {"error": {"type": "string"}}}


def complete(document: dict[str, Any], keyed: bool) -> dict[str, Any]:
    components = document["components"]
    schemas = components["schemas"]
    used = []
    for path, operations in document["paths"].items():
        for method, operation in operations.items():
            used += operation.get("tags", ())
            # An upload's name comes before the many options that are seldom needed.
            if operation["operationId"] == "upload_dataset":
                operation["parameters"].sort(key=lambda each: each["name"] != "name")
            probe = PROBES.fullmatch(path)
            operation["responses"].pop("422", None)
            operation["responses"] |= _errors(method, path, operation, keyed and not probe)
            if not probe:
                # Declared even without keys, so that a tab opened before they are set sends one.
                operation["security"] = [{"key": []}] if keyed else [{"key": []}, {}]
    _hoist(document["paths"], schemas)
    for unused in ("HTTPValidationError", "ValidationError"):
        schemas.pop(unused, None)
    # Client generators cannot write a default that is an object. The service fills it in anyway.
    for title, schema in schemas.items():
        for name, field in schema.get("properties", {}).items():
            if meaning := MEANINGS.get(f"{title}.{name}") or MEANINGS.get(name):
                field.setdefault("description", meaning)
            if isinstance(field.get("default"), dict):
                del field["default"]
    components["securitySchemes"] = {"key": {"type": "http", "scheme": "bearer"}}
    tags = dict.fromkeys(tag for tag in (*FIRST_TAGS, *used) if tag in used)
    ordered = sorted(tags, key=lambda tag: (tag.startswith(CLEAN_UP), tag == CLEAN_UP))
    document["tags"] = [{"name": tag} for tag in ordered]
    return document


def _errors(method: str, path: str, operation: dict[str, Any], keyed: bool) -> dict[str, Any]:
    def entry(description: str, **example: Any) -> dict[str, Any]:
        content = {"application/problem+json": {"schema": schema_of(Problem), **example}}
        return {
            "description": description,
            "content": {"application/json": {"schema": V2_ERROR}} if v2 else content,
        }

    v2, has_body = path.startswith("/v2"), "requestBody" in operation
    likely = {
        401: keyed,
        404: "{" in path or has_body,
        409: method == "delete",
        413: has_body,
        422: has_body and not v2,
    }
    return {
        str(status): entry(meaning, example=problem(status, code, detail))
        for status, (meaning, code, detail) in ERRORS.items()
        if likely[status]
    } | {
        "4XX": entry("Another fault of the request, which the reply names."),
        "5XX": entry(
            "Overloaded or cut off from a server (503, with `Retry-After`), or out of space (507)."
        ),
    }


def _hoist(node: Any, schemas: dict[str, Any]) -> None:
    if isinstance(node, dict):
        for name, schema in node.pop("$defs", {}).items():
            schemas.setdefault(name, schema)
        node = list(node.values())
    if isinstance(node, list):
        for child in node:
            _hoist(child, schemas)
