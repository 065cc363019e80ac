"""The job that judges a model on rows it has not seen."""

from threadpoolctl import threadpool_limits

from engine.core.run import Run
from engine.decisions.unseen.evaluate import evaluate
from engine.model.joint import by_outcome
from store.leases import Outcome
from worker.attempt import Attempt
from worker.jobs.judging import HOLDOUT, Judging


def run(attempt: Attempt) -> Outcome:
    request = attempt.request
    attempt.progress(0, "reading")
    judging = Judging.open(request, attempt.version, attempt.file)
    source, parts, results = attempt.dataset_file(request["dataset"]), judging.outcomes(), []
    whole = Run(judging.options.seed, attempt.threads, attempt.progress, span=(0.1, 0.98))
    for at, own in enumerate(parts):
        unseen, steps = (
            own.read(source),
            whole.stage("judging", at / len(parts), (at + 1) / len(parts)),
        )
        with threadpool_limits(1):
            results.append(evaluate(unseen, own.candidates, own.options, steps, own.policy))
    names = [part.column for part in judging.candidates[0].model.spec.outcomes]
    found = by_outcome(names, results) if len(parts) > 1 else results[0]
    return Outcome({key: request[key] for key in ("model", "policy", "dataset", HOLDOUT)} | found)
