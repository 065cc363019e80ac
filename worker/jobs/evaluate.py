"""The job that judges a model on rows it has not seen."""

from threadpoolctl import threadpool_limits

from engine.core.run import Run
from engine.decisions.unseen.evaluate import evaluate
from store.leases import Outcome
from worker.attempt import Attempt
from worker.jobs.judging import HOLDOUT, Judging


def run(attempt: Attempt) -> Outcome:
    request = attempt.request
    attempt.progress(0, "reading")
    judging = Judging.open(request, attempt.version, attempt.file)
    unseen = judging.read(attempt.dataset_file(request["dataset"]))
    steps = Run(judging.options.seed, attempt.threads, attempt.progress, span=(0.1, 0.98))
    with threadpool_limits(1):
        found = evaluate(unseen, judging.candidates, judging.options, steps, judging.policy)
    return Outcome({key: request[key] for key in ("model", "policy", "dataset", HOLDOUT)} | found)
