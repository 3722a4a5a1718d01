import os

import pytest
import torch
from hypothesis import HealthCheck, settings

HAS_GPU = torch.cuda.is_available()
if not HAS_GPU:
    os.environ["TRITON_INTERPRET"] = "1"  # read when Triton is imported

if "PYTEST_XDIST_WORKER" in os.environ:
    torch.set_num_threads(1)  # or the workers' spinning threads starve each other

import harness  # noqa: E402

settings.register_profile(
    "seeded",
    derandomize=True,
    deadline=None,
    database=None,
    max_examples=20 if HAS_GPU else 150,  # on a GPU, Triton compiles kernels for each example
    suppress_health_check=list(HealthCheck),
)
settings.load_profile("seeded")


def pytest_addoption(parser):
    parser.addoption(
        "--backends", help="run only the tests that take a backend, on these (comma-separated)"
    )


def pytest_generate_tests(metafunc):
    chosen = metafunc.config.getoption("backends")
    names = chosen.split(",") if chosen else harness.BACKENDS
    for fixture in {"backend", "kernel"} & set(metafunc.fixturenames):
        cases = [
            pytest.param(name, marks=[pytest.mark.gpu] * (name in harness.GPU_BACKENDS))
            for name in names
            if (fixture, name) != ("kernel", "reference")
        ]
        metafunc.parametrize(fixture, cases, indirect=True)


def pytest_collection_modifyitems(config, items):
    if config.getoption("backends"):
        items[:] = [item for item in items if {"backend", "kernel"} & set(item.fixturenames)]


def pytest_runtest_setup(item):
    if item.get_closest_marker("gpu") and not HAS_GPU:
        pytest.skip("needs a GPU")


@pytest.fixture(autouse=True)
def seed():
    torch.manual_seed(0)


@pytest.fixture
def backend(request):
    """Every backend in turn. The test fails unless that backend ran."""
    with harness.plug_in(request.param) as plugged:
        yield plugged


@pytest.fixture
def kernel(request):
    """As `backend`, without the reference."""
    with harness.plug_in(request.param) as plugged:
        yield plugged
