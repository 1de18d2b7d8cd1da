"""threadpoolctl lists and limits the thread pool."""

import pytest
import threadpoolctl

import qops


def test_the_pool_is_listed_once():
    qops.set_num_threads(3)
    (pool,) = [pool for pool in threadpoolctl.threadpool_info() if pool["user_api"] == "qops"]
    assert (pool["num_threads"], pool["version"]) == (3, qops.__version__)
    assert "qops" in pool["filepath"]


def test_limits_apply_and_are_restored():
    qops.set_num_threads(3)
    with threadpoolctl.threadpool_limits(1):
        assert qops.get_num_threads() == 1
    assert qops.get_num_threads() == 3
    with threadpoolctl.threadpool_limits(1, user_api="blas"):
        assert qops.get_num_threads() == 3


@pytest.mark.parametrize(("limit", "expected"), [(256, 256), (384, 256), (0, 3), (-1, 3)])
def test_limits_outside_the_pool_range_are_accepted(limit, expected):
    qops.set_num_threads(3)
    with threadpoolctl.threadpool_limits(limit, user_api="qops"):
        assert qops.get_num_threads() == expected
    assert qops.get_num_threads() == 3


def test_qops_imports_without_threadpoolctl(run_python):
    code = "import sys; sys.modules['threadpoolctl'] = None; import qops; print(qops.lround(2.5))"
    assert run_python("-c", code) == "3\n"
