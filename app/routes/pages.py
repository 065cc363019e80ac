"""The routes that give pages for people."""

from typing import Annotated

from cachetools import LRUCache
from fastapi import Query, Request
from fastapi.responses import HTMLResponse

from app.pages.render import page
from app.pages.report.figures import Plot, draw
from app.pages.report.page import report
from app.served import MODELS
from app.service import Shared
from app.web.prefix import link
from app.web.routing import json_router
from app.web.schemas import ModelRef
from engine.core.errors import InputError
from engine.spec.spec import MOST
from engine.table.wording import listed
from store.contents import training_dataset
from store.errors import Unavailable
from store.families import families

router = json_router()

LISTED = 20
POLICIES_IN_REPORT = 5
PageNumber = Annotated[int, Query(ge=1, le=10**6)]
# A version never changes, so its plots are kept, by its folder.
_DRAWN: LRUCache[tuple[str, int], list[list[Plot]]] = LRUCache(16)


@router.get("/", include_in_schema=False)
def show_home(
    request: Request,
    service: Shared,
    q: Annotated[str, Query(max_length=200)] = "",
    models: PageNumber = 1,
    policies: PageNumber = 1,
    ended: PageNumber = 1,
    datasets: PageNumber = 1,
) -> HTMLResponse:
    store, search = service.store, q.strip()
    pages = {"models": models, "policies": policies, "ended": ended, "datasets": datasets}
    at = {key: (LISTED, LISTED * (number - 1)) for key, number in pages.items()}
    lists = {
        "models": families(store.database, store.models.kind, *at["models"], search),
        "policies": families(store.database, store.policies.kind, *at["policies"], search),
        "ended": store.jobs.list(*at["ended"], "succeeded", "failed", "canceled"),
        "datasets": store.datasets.list(*at["datasets"], search),
    }
    active = (
        store.jobs.list(LISTED, 0, "running").items + store.jobs.list(LISTED, 0, "queued").items
    )
    base = link(request, "/")
    where = {"base": base, "address": f"{request.url.scheme}://{request.url.netloc}{base}"}
    return page(
        "home.html",
        True,
        **where,
        search=search,
        size=LISTED,
        pages=pages,
        lists=lists,
        active=active,
    )


@router.get("/docs", include_in_schema=False)
def show_swagger(request: Request) -> HTMLResponse:
    return page("swagger.html", True, base=link(request, "/"))


@router.get("/v1/models/{ref}/report", tags=["Decisions"], response_class=HTMLResponse)
async def show_report(
    request: Request,
    service: Shared,
    ref: ModelRef,
    outcome: Annotated[str | None, Query(description="Of several. Left out: the first.")] = None,
    unit_cost: Annotated[
        float | None,
        Query(ge=0, le=MOST, description="For the best price. Left out, that is for revenue."),
    ] = None,
) -> HTMLResponse:
    """One self-contained page: what works, for whom, what to do, and how far to trust it."""
    loaded = await service.loaded(MODELS, ref)
    version, whole, outcomes = loaded.version, loaded.value, loaded.value.spec.outcome_names
    if outcome is not None and outcome not in outcomes:
        raise InputError("unknown_outcome", f"The model's outcomes are {listed(outcomes)}.")
    model = whole.members[at := outcomes.index(outcome or outcomes[0])]

    def fill(plots: list[list[Plot]]) -> HTMLResponse:
        # The newest version of each policy that this model drives.
        latest = {each.name: each for each in service.store.policies.pinning(version.ref)}
        policies, dataset = list(latest.values()), training_dataset(service.store, version)
        about = {"version": version, "dataset": dataset, "home": link(request, "/")}
        return report(whole, at, plots, policies[-POLICIES_IN_REPORT:], unit_cost, **about)

    try:
        if (plots := _DRAWN.get((version.folder, at))) is None:
            plots = _DRAWN[version.folder, at] = await service.compute(request, draw, model)
        return await service.compute(request, fill, plots)
    except Exception as error:
        # An imported file's diagnostics are whatever its maker wrote.
        if version.dataset is not None or isinstance(error, Unavailable):
            raise
        message = f"The imported model {version.ref} lacks the diagnostics that a report shows."
        raise InputError("no_diagnostics", message) from error
