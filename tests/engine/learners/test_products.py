import numpy as np
import pytest

from engine.learners.products import cross_products


@pytest.mark.parametrize("shares", [[], [1, 1], [0.02, 0], [1, 0.03, 0.5, 0.1, 0, 1, 0.01]])
def test_common_and_rare_terms_give_the_plain_product(shares):
    rng = np.random.default_rng(0)
    terms = rng.normal(size=(900, len(shares))) * (rng.random((900, len(shares))) < shares)
    # The first block, which decides what is rare, says nothing about the last.
    terms[600:] = rng.normal(size=(300, len(shares)))
    target, weight = rng.normal(size=900), rng.exponential(size=900)
    blocks = zip(*(np.split(each, 3) for each in (terms, target, weight)), strict=True)
    whole = np.column_stack([np.ones(900), terms, target])
    np.testing.assert_allclose(cross_products(blocks), (whole.T * weight) @ whole, atol=1e-9)
