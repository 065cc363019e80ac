"""What the results of many problems add up to."""

import numpy as np

from tests.simulations.sweep.measure import LEVELS

_FAR = 4.5


def pooled(results, key):
    return [entry for each in results for entry in each.get(key, ()) if entry is not None]


def coverage(results, key):
    entries = pooled(results, key)
    return np.mean([covered for _, covered in entries]) if entries else np.nan


def rows_covered(results):
    """At each of `LEVELS`."""
    found = [each["covered"] for each in results if "covered" in each]
    return np.mean(found, axis=0) if found else np.full(len(LEVELS), np.nan)


def is_far(result):
    return any(abs(distance) > _FAR for distance, _ in pooled([result], "averages"))


def is_wild(result):
    if "squared_error" not in result:
        return False
    return result["squared_error"] ** 0.5 > 1.5 * result["spread"] + 3 * result["error"]


def is_unanswered(result):
    return "refused" in result or result["null"]
