"""A validator's errors as sentences that say what to write instead."""

import json
import re
from collections.abc import Iterator, Sequence
from typing import Any

from engine.table.wording import near_match
from store.names import NAME_RULE

Schema = dict[str, Any]
SHOWN = 10
# What the fields that are most often given in another form take, each with an example.
_FORMS = {
    "propensity": '"randomized", or the probabilities by arm, as in {"1": 0.5}',
    "budget": 'an object that says what is capped, as in {"total": 1000}',
    "holdout": 'an object, as in {"fraction": 0.25}',
    "bootstrap": 'an object, as in {"replicates": 50}',
    "panel": 'an object, as in {"unit": "store", "time": "week"}',
    "bounds": 'an object, as in {"min": 1, "max": 5}',
    "costs": 'a cost for each arm, as in {"1": 2.5}',
    "limits": 'a number for each outcome, as in {"unsubscribed": 0.001}',
    "name": f'{NAME_RULE}, as in "spring-coupons"',
    **dict.fromkeys(
        ("features", "confounders", "fixed_effects", "categorical", "keep"),
        'a list of columns, as in ["age", "region"]',
    ),
}
_OF_ANOTHER_FORM = re.compile(r".*_type|literal_error|string_pattern_mismatch")


def slips(errors: Sequence[Any], body: Schema | None, document: Schema) -> list[dict[str, str]]:
    """One for each field. `body` is the request's schema in the OpenAPI `document`."""
    found: dict[str, list[tuple[Any, list[str]]]] = {}
    for error in errors[: 10 * SHOWN]:
        path, known = _place(error, body, document)
        found.setdefault(".".join(path) or "body", []).append((error, known))
    # Of the forms that a field may take, one that fails further in is the one that was meant.
    fields = [name for name in found if not any(other.startswith(f"{name}.") for other in found)]
    return [{"field": name, "message": _message(name, found[name])} for name in fields[:SHOWN]]


def _forms(schema: Schema, document: Schema) -> Iterator[Schema]:
    if "$ref" in schema:
        schema = document["components"]["schemas"][schema["$ref"].rpartition("/")[2]]
    yield schema
    for each in schema.get("anyOf", []) + schema.get("oneOf", []):
        yield from _forms(each, document)


def _place(error: Any, body: Schema | None, document: Schema) -> tuple[list[str], list[str]]:
    """The path to the field without the validator's names for forms, and the fields beside it."""
    location, path, beside = list(error["loc"]), list[str](), list[str]()
    if body is None or location[:1] in (["query"], ["path"], ["header"]):
        return [str(part)[:100] for part in location], beside
    forms, parts = list(_forms(body, document)), location[location[:1] == ["body"] :]
    for at, part in enumerate(parts, start=1):
        fields = [form.get("properties", {}) for form in forms]
        tagged = [f for f in forms if f.get("properties", {}).get("type", {}).get("const") == part]
        key = "items" if isinstance(part, int) else "additionalProperties"
        inner = [each[part] for each in fields if part in each] or [
            form[key]
            for form in forms
            if isinstance(form.get(key), dict) and not _is_form(part, forms)
        ]
        if inner or (at == len(parts) and error["type"] == "extra_forbidden"):
            path, beside = [*path, str(part)[:100]], [name for each in fields for name in each]
            forms = [form for schema in inner for form in _forms(schema, document)]
        else:
            forms = tagged or forms
    return path, beside


def _is_form(part: Any, forms: list[Schema]) -> bool:
    return len(forms) > 1 and bool(
        re.fullmatch(r".*\[.*|[a-z-]*(float|str|int|bool)|one|list", str(part))
    )


def _message(field: str, errors: list[tuple[Any, list[str]]]) -> str:
    (error, beside), name = errors[0], field.rpartition(".")[2]
    given, context = error.get("input"), error.get("ctx", {})
    if error["type"] == "extra_forbidden":
        return "Unknown field." + (near_match(name, beside) or " /docs lists the known ones.")
    if error["type"] == "missing":
        return "This field is required."
    expected = context.get("expected_tags") or context.get("expected", "")
    word = str(context.get("tag", given))
    hint = (
        near_match(word, re.findall(r"'([^']*)'", str(expected)))
        if isinstance(given, str | dict)
        else ""
    )
    if name in _FORMS and all(_OF_ANOTHER_FORM.fullmatch(each["type"]) for each, _ in errors):
        shown = json.dumps(given, default=str, ensure_ascii=False)[:100]
        return f"It cannot be {shown}.{hint} Give {_FORMS[name]}."
    if expected and len(errors) == 1:
        return f"There is no {word[:100]!r}.{hint} The choices are {expected}."
    told = dict.fromkeys(
        each["msg"].removeprefix("Value error, ").rstrip(".") for each, _ in errors
    )
    return (
        ", or ".join(told).replace(", or Input should be", ", or").replace("Input", "It")[:1000]
        + "."
    )
