"""The job that fits a model."""

from engine.evidence import file as evidence
from engine.fit import fit
from engine.model.file import save
from engine.spec.spec import ModelSpec
from store.leases import Outcome
from store.versions import MODEL, MODEL_FILE, Draft
from worker.attempt import Attempt


def run(attempt: Attempt) -> Outcome:
    name, dataset = attempt.request["name"], attempt.request["dataset"]
    spec = ModelSpec.model_validate(attempt.request["spec"])
    attempt.progress(0, "reading")
    frame = attempt.frame(dataset, list(spec.columns()))
    fitted = fit(
        frame,
        spec,
        attempt.threads,
        lambda share, stage: attempt.progress(0.98 * share, stage),
    )
    attempt.progress(0.98, "saving")
    save(fitted.model, attempt.output / MODEL_FILE)
    fitted.save_evidence(frame, attempt.output / evidence.FILE)
    record = fitted.model.describe()
    result = {key: record[key] for key in ("average_effects", "warnings")}
    return Outcome(result, Draft(MODEL, name, record, dataset))
