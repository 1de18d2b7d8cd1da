"""Hypothesis settings, and the fixtures that select the target and the thread count."""

import pytest
from hypothesis import HealthCheck, settings

import qops

# Property tests draw the same examples on every run, and no test depends on the clock.
settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    suppress_health_check=[HealthCheck.function_scoped_fixture, HealthCheck.too_slow],
)
settings.load_profile("seeded")


@pytest.fixture(autouse=True)
def restore_settings():
    """Restore the target and the thread count after each test."""
    isa, threads = qops.get_isa(), qops.get_num_threads()
    yield
    qops.set_isa(isa)
    qops.set_num_threads(threads)


@pytest.fixture(params=qops.available_isas())
def isa(request):
    """Run the test once on each target that this CPU supports."""
    qops.set_isa(request.param)
    return request.param


@pytest.fixture(params=[1, 2, 3], ids="{}threads".format)
def threads(request):
    """Run the test at 1, 2 and 3 threads."""
    qops.set_num_threads(request.param)
    return request.param
