"""Which question a sample asks. This is the one place that decides it."""

from engine.core.run import Run
from engine.designs.arms import Arms
from engine.designs.design import Design
from engine.designs.fitter import Fitter
from engine.designs.instrument import Instrument
from engine.designs.linked import Linked
from engine.designs.rollout import Rollout
from engine.designs.slopes import Slopes
from engine.designs.survival import uncensored


def cross_fit(fitter: Fitter, run: Run) -> Design:
    fitter = uncensored(fitter)
    if fitter.sample.instrument is not None:
        return Instrument.fit(fitter, run)
    if fitter.sample.period is not None:
        return Rollout.fit(fitter, run)
    if fitter.sample.link:
        return Linked.fit(fitter, run)
    return Slopes.fit(fitter, run) if fitter.sample.arm is None else Arms.fit(fitter, run)
