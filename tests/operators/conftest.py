import zlib

import numpy as np
import pytest


@pytest.fixture
def rng(request):
    """A random generator seeded by the test's name, so each case has its own reproducible data."""
    return np.random.default_rng(zlib.crc32(request.node.name.encode()))
