"""Public datasets whose licences keep them out of the repository."""

import os
from pathlib import Path

import pytest


def real_data(name=""):
    """A file in the folder CATE_TEST_DATA. Without one the test is skipped, except in CI."""
    if not (folder := os.environ.get("CATE_TEST_DATA")):
        (pytest.fail if os.environ.get("CI") else pytest.skip)("CATE_TEST_DATA is not set")
    return Path(folder) / name


_AREA = "AGE60 EDUC ETHNIC HHLARGE WORKWOM HVAL150 SSTRDIST SSTRVOL CPDIST5 CPWVOL5"
JUICE_SPEC = {
    "outcome": {"column": "logmove", "scale": "log"},
    "treatment": {"column": "price", "transform": "log"},
    "features": ["INCOME"],
    "confounders": ["brand", "feat", *_AREA.split()],
    "cluster": "store",
    "estimator": {"type": "orthogonal_forest"},
}
