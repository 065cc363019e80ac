"""A damaged model file is refused, or gives a model that predicts within its arrays.

Compiled kernels do not check indices. So the mutated models run their kernels as plain Python,
where an index out of range raises.
"""

import copy
import json
import sys

import numba
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from engine.core.errors import InputError
from engine.model.file import _checksum, load, save
from engine.spec.registry import ESTIMATORS
from tests.engine.fitting import numbers, quick_fit

ROWS = np.array([[0.0, 0], [3, 2], [np.nan, np.nan]])
TREES = {"type": "boosting", "rounds": 2, "leaves": 3}
# Between them, these models hold every kind of part.
OPTIONS = {
    "x_learner": {"learners": {"outcome": TREES, "final": TREES}},
    "s_learner": {"learners": {"outcome": TREES}},
    "r_learner": {"learners": {"final": {"type": "kernel_ridge", "components": 16}}},
    "causal_forest": {"trees": 4},
    "orthogonal_forest": {"trees": 4, "quantiles": [0.5]},
    "query": {"trees": 4, "local": "query"},
}
JUNK = [None, True, -1, 0, 1, 2, 2**40, 2**70, 0.5, "", "logistic", [], {}, [[]], {"array": "0"}]
EXTREMES = [-1, 0, 1, 2, 255, 256, 2**19 - 1, 2**31, 2**62, -(2**63), np.nan, np.inf]


def seeded(examples):
    quiet = list(HealthCheck)
    return settings(
        max_examples=examples, derandomize=True, deadline=None, suppress_health_check=quiet
    )


@pytest.fixture(scope="module", params=[*ESTIMATORS, "query"])
def stored(request, tmp_path_factory):
    rng = np.random.default_rng(0)
    x, kind, t = rng.integers([4, 3, 2], size=(400, 3)).T
    y = t * (x + 3 * (kind == 1)) + rng.normal(size=400)
    table = {"x": np.where(x == 1, np.nan, x), "kind": kind, "t": t, "y": y}
    name = "orthogonal_forest" if request.param == "query" else request.param
    spec = {"features": ["x", "kind"], "categorical": ["kind"], "replicates": 2}
    model = quick_fit(name, table, options=OPTIONS.get(request.param), **spec).model
    path = tmp_path_factory.mktemp("file") / "model"
    save(model, path)
    return path


@pytest.fixture
def uncompiled(monkeypatch, stored):
    for name, module in list(sys.modules.items()):
        for key, value in list(vars(module).items()) if name.startswith("engine.") else ():
            if isinstance(value, numba.core.dispatcher.Dispatcher):
                monkeypatch.setattr(module, key, value.py_func)


def contents(path):
    with safetensors.safe_open(path, "numpy") as file:
        return json.loads(file.metadata()["manifest"]), file.metadata()


def forged(path, manifest, arrays, **metadata):
    """A file whose checksum is right."""
    text, target = json.dumps(manifest), path.with_name("forged")
    target.unlink(missing_ok=True)
    sealed = contents(path)[1] | {"manifest": text, "checksum": _checksum(text, arrays)}
    safetensors.numpy.save_file(arrays, target, sealed | metadata)
    return target


def places(value):
    """Every (container, key) below a JSON value."""
    if isinstance(value, dict | list):
        for key in value if isinstance(value, dict) else range(len(value)):
            yield value, key
            yield from places(value[key])


def refused_or_sound(path):
    try:
        model = load(path)
    except InputError:
        return
    with np.errstate(all="ignore"):
        found = model.predict(ROWS)
    assert found.estimate.shape == (len(model.effects), len(ROWS))


@seeded(15)
@given(random=st.randoms(use_true_random=True))
def test_changed_bytes_are_refused_or_change_nothing(stored, random):
    content, target = bytearray(stored.read_bytes()), stored.with_name("damaged")
    if random.random() < 0.2:
        del content[random.randrange(len(content)) :]
    else:
        content[random.randrange(random.choice([16, len(content)]))] ^= 1 << random.randrange(8)
    target.unlink(missing_ok=True)
    target.write_bytes(content)
    try:
        model = load(target)
    except InputError:
        return
    expected = numbers(load(stored).predict(ROWS))
    assert np.array_equal(numbers(model.predict(ROWS)), expected, equal_nan=True)


@seeded(50)
@given(random=st.randoms(use_true_random=True))
def test_a_forged_manifest_never_crashes(stored, uncompiled, random):
    manifest = contents(stored)[0]
    section = random.choice(["predictor"] * 6 + ["binning", "features", "effects", None])
    everywhere = list(places(manifest[section])) if section else [(manifest, k) for k in manifest]
    (container, key), (other, other_key) = random.choices(everywhere, k=2)
    if random.random() < 0.1:
        del container[key]
    else:
        container[key] = copy.deepcopy(random.choice([other[other_key], random.choice(JUNK)]))
    refused_or_sound(forged(stored, manifest, safetensors.numpy.load_file(stored)))


@seeded(50)
@given(random=st.randoms(use_true_random=True))
def test_a_forged_array_is_never_read_out_of_bounds(stored, uncompiled, random):
    arrays = safetensors.numpy.load_file(stored)
    name = random.choice(sorted(key for key in arrays if arrays[key].size))
    array = arrays[name].copy()
    with np.errstate(all="ignore"):
        match random.randrange(6):
            case 0:
                array = np.delete(array, 0, axis=random.randrange(array.ndim))
            case 1:
                array = random.choice([array.T, array[None], array.ravel(), array[:0]])
            case 2:
                array = array.astype(random.choice(["<f8", "<f4", "<i8", "u1", "<i2"]))
            case 3:
                raw = array.reshape(-1).view(np.uint8)
                raw[random.randrange(raw.size)] ^= 1 << random.randrange(8)
            case _:
                extreme = np.array(random.choice(EXTREMES)).astype(array.dtype)
                array.flat[random.randrange(array.size)] = extreme
    changed = arrays | {name: np.ascontiguousarray(array)}
    refused_or_sound(forged(stored, contents(stored)[0], changed))


def test_the_forgery_itself_is_sound_and_a_later_format_is_named(stored, uncompiled):
    manifest, arrays = contents(stored)[0], safetensors.numpy.load_file(stored)
    assert np.isfinite(load(forged(stored, manifest, arrays)).predict(ROWS).estimate[:, 0]).all()
    with pytest.raises(InputError, match="format 99"):
        load(forged(stored, manifest, arrays, format_version="99"))
