"""From a learner's options to the tuned learner."""

from engine.learners import boosting, linear, options
from engine.learners.task import Task, Tuned, combine
from engine.model.predictors import Link
from engine.run import Run


def learn(chosen: options.LearnerOptions, task: Task, run: Run) -> Tuned:
    """Tune a learner on the task's folds. A 0/1 target is predicted as a probability."""
    run = run.silent()
    match chosen:
        case options.RandomForest():
            return boosting.tune_forest(chosen, task, run)
        case options.Linear() | options.Lasso():
            tuned = linear.tune(chosen, task, run)
        case options.Boosting():
            tuned = boosting.tune(chosen, task, run)
        case _:
            # Each Newton step of a logistic fit is a pass over all terms, so it gets no bends.
            base = linear.tune(options.Lasso(knots=0 if task.binary else 5), task, run)
            tuned = boosting.tune(options.Boosting(), task, run, base)
    return combine(lambda odds: Link(odds, "logistic"), tuned) if task.binary else tuned
