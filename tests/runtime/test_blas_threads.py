import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import sysid_sparse as sid
from support.solver_cases import make_smooth_data
from sysid_sparse._runtime.blas_threads import limit_blas_threads
from sysid_sparse.kernels import functions


def get_blas_thread_counts():
    """Return the thread counts of the loaded BLAS libraries.

    A solver that another test imported may have loaded a single-threaded BLAS, which is skipped.
    """
    return {
        library["num_threads"]
        for library in threadpool_info()
        if library["user_api"] == "blas" and library.get("threading_layer") != "disabled"
    }


@pytest.fixture(autouse=True)
def two_blas_threads():
    import scipy.linalg  # noqa: F401

    with threadpool_limits(2, "blas"):
        yield


def test_overlapping_limits_may_exit_in_any_order():
    first, second = limit_blas_threads(), limit_blas_threads()
    first.__enter__()
    second.__enter__()
    first.__exit__(None, None, None)
    assert get_blas_thread_counts() == {1}
    second.__exit__(None, None, None)
    assert get_blas_thread_counts() == {2}


def test_large_workload_is_not_limited():
    with limit_blas_threads(multiply_add_count=1e12):
        assert get_blas_thread_counts() == {2}


@pytest.mark.parametrize("estimator", [sid.L1SVR, sid.LSSVR, sid.RVM, sid.HSICLasso])
def test_small_fit_uses_one_thread_and_restores_the_count_on_interrupt(estimator, monkeypatch):
    def raise_interrupt(*_):
        raise KeyboardInterrupt(get_blas_thread_counts())

    monkeypatch.setattr(functions, "run_on_slices", raise_interrupt)
    with pytest.raises(KeyboardInterrupt) as exception_info:
        estimator().fit(*make_smooth_data(50))
    assert (exception_info.value.args[0], get_blas_thread_counts()) == ({1}, {2})
