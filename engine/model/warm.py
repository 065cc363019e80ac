"""Compiling or loading the serving kernels before the first request needs them."""

import numpy as np

from engine.model.curve import straight
from engine.model.effects import Replicated
from engine.model.forest import MomentForest
from engine.model.inputs import BINS, Binning
from engine.model.model import bound
from engine.model.orthogonal import predict as orthogonal
from engine.model.predictors import Affine, Link, TreeSum, constant
from engine.model.shapley.explainer import Explainer
from engine.model.terms import LINE, Factor, Terms
from engine.model.trees import Trees, pack


def warm_up() -> None:
    row = np.zeros((1, 1))
    inputs = Binning.fit(row, np.zeros(1, np.int64))(row)
    first, no_sets = np.zeros(1, np.int64), np.empty((0, BINS // 8), np.uint8)
    leaf = Trees(np.array([pack(0, 0, BINS, 0)]), first, no_sets, 1)
    ones = np.ones(1)
    Replicated(TreeSum(leaf, ones, first, ones), constant(np.ones(2), 1)).estimate(inputs, True)
    constant(ones, 1)(inputs)
    forest = MomentForest(leaf, np.ones((1, 1), np.float32), np.zeros((1, 2), np.int64), ones, 1)
    forest.estimate(inputs, False)
    orthogonal.warm_up(inputs)
    straight().between(ones, row, ones, ones)
    network = Link(constant(ones, 1), "logistic")
    lines = Affine.of(Terms.of([(Factor(0, LINE),)], np.ones((4, 1))), ones)
    Explainer([(network, row + 1), (lines, row + 1)], network, 1, inputs)(inputs, row)
    bound(row, row, row, 1.0, 0.0, 1.0)
