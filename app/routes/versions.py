"""The routes that every kind with versions and aliases has: list, show, alias, delete."""

from typing import Annotated, Any, Literal

from fastapi import APIRouter, Body, Query
from pydantic import BaseModel, Field
from starlette.concurrency import run_in_threadpool

from app.cache import Kind
from app.service import Service, Shared
from app.web.routing import CLEAN_UP
from app.web.schemas import (
    REF,
    TOUR,
    Limit,
    Listing,
    Offset,
    Strict,
    VersionView,
    example,
    in_path,
)
from store.names import MAX_VERSION
from store.versions import MODEL, Version, Versions

EXAMPLE_ALIAS = "production"


class AliasTarget(Strict):
    version: Annotated[int, Field(strict=True, ge=1, le=MAX_VERSION)] | Literal["latest"] = Field(
        description="A version's number, or `latest` for the one that is newest now."
    )


class AliasView(BaseModel):
    name: str
    alias: str
    version: int


def describe(versions: Versions, version: Version) -> dict[str, Any]:
    """The fields of a `VersionView`, and the whole record."""
    return version.record | _entry(version, versions.aliases())


def _entry(version: Version, aliases: dict[str, tuple[str, ...]]) -> dict[str, Any]:
    own = {name: getattr(version, name) for name in VersionView.model_fields if name != "aliases"}
    return {version.kind: version.ref, **own, "aliases": aliases.get(version.ref, ())}


def add_version_routes(
    router: APIRouter,
    kind: Kind[Any],
    plural: str,
    view: type[VersionView],
    tags: tuple[str, str],
) -> None:
    """`view` declares what a GET shows of the record. `tags` are for reading and for aliases."""
    base, one = f"/v1/{plural}", kind.name
    alias_path = base + "/{name}/aliases/{alias}"
    in_ref, in_name = in_path(REF, TOUR), in_path(f"The {one}'s name.", TOUR)
    in_alias = in_path("Not all digits.", EXAMPLE_ALIAS)
    # Swagger UI's examples must delete what pins a model before the model.
    clean_up = CLEAN_UP if one == MODEL else f"{CLEAN_UP} {plural}"

    @router.get(base, name=f"list_{plural}", tags=[tags[0]], response_model=Listing[VersionView])
    def list_versions(
        service: Shared,
        limit: Limit = 100,
        offset: Offset = 0,
        name: Annotated[str | None, Query(description="Only this name's versions.")] = None,
    ) -> Any:
        """Every version, or those of one name, newest first."""
        versions = service.store.versions(one)
        page, aliases = versions.list(limit, offset, name), versions.aliases()
        items = [_entry(version, aliases) for version in page.items]
        return {"items": items, "total": page.total, "limit": limit, "offset": offset}

    @router.put(alias_path, name=f"set_{one}_alias", tags=[tags[1]])
    async def set_alias(
        service: Shared,
        name: Annotated[str, in_name],
        alias: Annotated[str, in_alias],
        target: Annotated[AliasTarget, Body(openapi_examples=example({"version": "latest"}))],
    ) -> AliasView:
        """Point an alias at a version, once that version has loaded and answered."""
        versions = service.store.versions(one)
        ref = name if target.version == "latest" else f"{name}@{target.version}"
        version = await run_in_threadpool(versions.get, ref)
        await service.cache(kind).load(version)
        await run_in_threadpool(versions.set_alias, name, alias, version.version)
        service.changed(name)
        return AliasView(name=name, alias=alias, version=version.version)

    @router.delete(alias_path, name=f"delete_{one}_alias", tags=[clean_up], status_code=204)
    async def delete_alias(
        service: Shared, name: Annotated[str, in_name], alias: Annotated[str, in_alias]
    ) -> None:
        """Remove an alias. Its version stays."""
        await run_in_threadpool(service.store.versions(one).delete_alias, name, alias)
        service.changed(name)

    @router.get(base + "/{ref}", name=f"get_{one}", tags=[tags[0]], response_model=view)
    def get_version(service: Shared, ref: Annotated[str, in_ref]) -> Any:
        """One version in full."""
        versions = service.store.versions(one)
        return describe(versions, versions.get(ref))

    @router.delete(base + "/{ref}", name=f"delete_{one}", tags=[clean_up], status_code=204)
    async def delete_version(
        service: Shared,
        ref: Annotated[
            str, in_path("`name@3`, `name@latest`, or `name` with `all`.", f"{TOUR}@latest")
        ],
        every: Annotated[
            bool,
            Query(alias="all", description="Delete every version."),
        ] = False,
    ) -> None:
        """Delete a version that nothing points at. Its number is never used again."""
        await delete_versions(service, kind, ref, every)


async def delete_versions(service: Service, kind: Kind[Any], ref: str, every: bool) -> None:
    for version in await run_in_threadpool(service.store.versions(kind.name).delete, ref, every):
        service.cache(kind).drop(version.folder)
    service.changed(ref.partition("@")[0])
