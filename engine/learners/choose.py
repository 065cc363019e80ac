"""From a learner's options to the tuned learner."""

from collections.abc import Iterable

from engine.core.run import Run
from engine.learners import boosting, kernel_ridge, linear, network, smooth
from engine.learners.task import Task, Tuned, combine
from engine.model.predictors import Link
from engine.spec import learners as options


def learn(chosen: options.LearnerOptions, task: Task, run: Run) -> Tuned:
    """Tune a learner on the task's folds. A 0/1 target is predicted as a probability."""
    run = run.silent()
    match chosen:
        case options.RandomForest():
            return boosting.tune_forest(chosen, task, run)
        case options.KernelRidge():
            return kernel_ridge.tune(chosen, task, run)
        case options.NeuralNetwork():
            return network.tune(chosen, task, run)
        case options.Linear() | options.Lasso():
            tuned = linear.tune(chosen, task, run)
        case options.Boosting():
            tuned = boosting.tune(chosen, task, run)
        case _:
            # Binning cannot be shared between threads, so it starts first.
            _, base = run.each(lambda: boosting.binned(task.inputs), lambda: smooth.tune(task, run))
            tuned = boosting.tune(options.Boosting(), task, run, base)
    return combine(lambda odds: Link(odds, "logistic"), tuned) if task.binary else tuned


def learn_each(chosen: options.LearnerOptions, tasks: Iterable[Task], run: Run) -> list[Tuned]:
    return run.silent().map(lambda task: learn(chosen, task, run), tasks)
