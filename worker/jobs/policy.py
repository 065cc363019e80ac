"""The job that learns a policy."""

import zlib

from threadpoolctl import threadpool_limits

from engine.core.run import Run
from engine.decisions.learn import unjudged
from engine.decisions.request import PolicyOptions
from engine.decisions.training import train
from store.contents import evidence_of
from store.leases import Outcome
from store.versions import MODEL, POLICY, Draft
from worker.attempt import Attempt


def run(attempt: Attempt) -> Outcome:
    name, dataset = attempt.request["name"], attempt.request["dataset"]
    version = attempt.version(MODEL, attempt.request["model"])
    model, evidence = attempt.model(version), evidence_of(version, attempt.file)
    options = PolicyOptions.model_validate(attempt.request["options"])
    if dataset and evidence:
        frame = attempt.frame(dataset, model.spec.columns())
        steps = Run(options.seed, attempt.threads, attempt.progress, span=(0, 0.98))
        with threadpool_limits(1):
            policy, told = train(options, model, evidence, frame, steps)
    else:
        policy, told = unjudged(options, model)
    told["warnings"] = options.review(model.spec, model.arms) + told["warnings"]
    result = {"model": version.ref, **options.model_dump(mode="json"), **told}
    # A retrained policy draws afresh for each key, so that nobody is explored for ever.
    salt = zlib.crc32(f"{name} {version.ref} {options.seed}".encode())
    record = result | {"definition": policy.changed(salt=salt).model_dump(mode="json")}
    return Outcome(result, Draft(POLICY, name, record, dataset, pins=version.ref))
