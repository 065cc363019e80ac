"""Take rare labels out of the records. Model files keep them, and are sealed as they load."""

from typing import Any

import sqlalchemy as sa
from alembic import op

from engine.decisions.tree.node import Node
from engine.model.rare_labels import sealed_schema, without_rare_labels, without_spellings
from engine.table.schema import FeatureSchema

revision = "0002"
down_revision = "0001"


def _table(name: str, texts: str, json: str) -> sa.TableClause:
    return sa.table(name, *map(sa.column, texts.split()), sa.column(json, sa.JSON))


datasets = _table("datasets", "id", "summary")
versions = _table("versions", "kind name version folder dataset job pins", "record")
jobs = _table("jobs", "id kind status", "result")


def upgrade() -> None:
    run = op.get_bind().execute
    for (folder,) in run(sa.select(versions.c.folder).where(versions.c.kind == "model")).all():
        model = run(versions.select().where(versions.c.folder == folder)).one()
        summary = run(sa.select(datasets.c.summary).where(datasets.c.id == model.dataset)).scalar()
        counts = {each["name"]: each["values"] for each in (summary or {}).get("columns", ())}
        record = without_rare_labels(model.record, counts)
        if record == model.record:
            continue
        run(versions.update().where(versions.c.folder == folder).values(record=record))
        schema = sealed_schema(FeatureSchema(**model.record["schema"]), record)
        pinned = versions.select().where(versions.c.pins == f"{model.name}@{model.version}")
        for policy in run(pinned).all():
            _reword(policy, schema)
    fitted = (jobs.c.kind == "fit") & (jobs.c.status == "succeeded")
    for job in run(jobs.select().where(fitted)).all():
        _change(job.id, warnings=without_spellings(job.result["warnings"]))


def _reword(policy: Any, schema: FeatureSchema) -> None:
    if tree := policy.record["definition"]["tree"]:
        rules = policy.record["rules"]
        for rule, when in zip(rules, Node(**tree).conditions(schema), strict=True):
            rule["when"] = " and ".join(when) or "always"
        own = versions.c.folder == policy.folder
        op.get_bind().execute(versions.update().where(own).values(record=policy.record))
        _change(policy.job, rules=rules)


def _change(job: str, **fields: Any) -> None:
    run, own = op.get_bind().execute, jobs.c.id == job
    result = run(sa.select(jobs.c.result).where(own)).scalar()
    if result and result | fields != result:
        run(jobs.update().where(own).values(result=result | fields))
