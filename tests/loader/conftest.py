import pytest


@pytest.fixture(autouse=True)
def quick_workers(monkeypatch):
    """The tests start hundreds of workers, and starting BLAS threads is much of the cost."""
    monkeypatch.setenv("OPENBLAS_NUM_THREADS", "1")


@pytest.fixture(params=[0, 2], ids=["in_process", "workers"])
def num_workers(request):
    return request.param


@pytest.fixture(params=[False, True], ids=["in_process", "worker"])
def use_multiprocess(request):
    return request.param
