"""The job that scores a stored dataset into a file."""

from engine.core.run import Run
from engine.decisions.scoring import ScoreOptions, score_file
from store.contents import policy_of
from store.leases import Outcome
from store.versions import MODEL, POLICY
from worker.attempt import Attempt


def run(attempt: Attempt) -> Outcome:
    request = attempt.request
    options = ScoreOptions.model_validate(request["options"])
    model = attempt.model(attempt.version(MODEL, request["model"]))
    policy = policy_of(attempt.version(POLICY, request["policy"])) if request["policy"] else None
    name = f"scores.{options.format}"
    steps = Run(options.seed, attempt.threads, attempt.progress).stage("scoring", 0, 0.98)
    source = attempt.dataset_file(request["dataset"])
    found = score_file(source, attempt.output / name, model, policy, options, steps)
    about = {key: request[key] for key in ("model", "policy", "dataset")}
    return Outcome(about | {"url": f"/v1/jobs/{attempt.job.id}/files/{name}"} | found)
