import os

import pytest

from aiem_jax.metrics.java import has_java
from aiem_jax.metrics.scorer import Scorer


@pytest.fixture(scope="session")
def java():
    if not has_java():
        if os.environ.get("CI"):
            pytest.fail("Java is missing")
        pytest.skip("METEOR needs Java")


@pytest.fixture(scope="module")
def scorer(java):
    with Scorer(meteor=True) as scorer:
        yield scorer
