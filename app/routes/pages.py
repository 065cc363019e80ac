"""The routes that give pages for people."""

from typing import Annotated

from cachetools import LRUCache
from fastapi import Query, Request
from fastapi.responses import HTMLResponse
from starlette.concurrency import run_in_threadpool

from app.pages.render import page
from app.pages.report import Plot, draw
from app.pages.verdict import verdict
from app.served import MODELS
from app.service import Shared
from app.web.prefix import link
from app.web.routing import json_router
from app.web.schemas import ModelRef
from engine.core.errors import InputError
from engine.table.wording import listed
from store.errors import Unavailable

router = json_router()

LISTED = 25
POLICIES_IN_REPORT = 5
# A version never changes, so its plots are kept, by its folder.
_DRAWN: LRUCache[tuple[str, int], list[tuple[str, list[Plot]]]] = LRUCache(16)


@router.get("/", include_in_schema=False)
def show_home(request: Request, service: Shared) -> HTMLResponse:
    store = service.store
    jobs, policies = store.jobs.list(LISTED), store.policies
    return page(
        "home.html",
        base=link(request, "/"),
        datasets=store.datasets.list(LISTED),
        models=store.models.list(LISTED),
        model_aliases=store.models.aliases(),
        policies=policies.list(LISTED),
        policy_aliases=policies.aliases(),
        jobs=jobs,
        busy=not all(job.finished for job in jobs.items),
    )


@router.get("/v1/models/{ref}/report", tags=["Decisions"], response_class=HTMLResponse)
async def show_report(
    request: Request,
    service: Shared,
    ref: ModelRef,
    outcome: Annotated[str | None, Query(description="Of several. Left out: the first.")] = None,
) -> HTMLResponse:
    """One self-contained page: a verdict in plain words, plots, assumptions and warnings."""
    loaded = await service.loaded(MODELS, ref)
    version, outcomes = loaded.version, loaded.value.spec.outcome_names
    if outcome is not None and outcome not in outcomes:
        raise InputError("unknown_outcome", f"The model's outcomes are {listed(outcomes)}.")
    model = loaded.value.members[at := outcomes.index(outcome or outcomes[0])]
    driven = await run_in_threadpool(service.store.policies.pinning, version.ref)
    # The newest version of each policy that this model drives.
    latest = {policy.name: policy for policy in driven}
    try:
        if (sections := _DRAWN.get((version.folder, at))) is None:
            sections = _DRAWN[version.folder, at] = await service.compute(request, draw, model)
        return await run_in_threadpool(
            page,
            "report.html",
            version=version,
            model=model,
            outcomes=outcomes,
            verdict=verdict(model),
            sections=sections,
            policies=list(latest.values())[-POLICIES_IN_REPORT:],
        )
    except Exception as error:
        # An imported file's diagnostics are whatever its maker wrote.
        if version.dataset is not None or isinstance(error, Unavailable):
            raise
        message = f"The imported model {version.ref} lacks the diagnostics that a report shows."
        raise InputError("no_diagnostics", message) from error
