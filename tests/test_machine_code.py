"""The compiled GPU code, read without a GPU. Child processes keep Triton's interpreter out."""

import os
import subprocess
import sys
from importlib.util import find_spec
from pathlib import Path

import _focal_cuda
import pytest

pytestmark = pytest.mark.skipif(not find_spec("triton"), reason="needs Triton's compiler and tools")


def run_python(*arguments):
    environment = {**os.environ, "TRITON_INTERPRET": "0", "PYTHONPATH": f".{os.pathsep}tests"}
    root = Path(__file__).parents[1]
    done = subprocess.run(
        [sys.executable, *arguments], cwd=root, env=environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_budgets_vector_accesses_spills_and_assertions():
    assert "90" in _focal_cuda.cuda_architectures, "this test reads the default build's sm_90 code"
    report = run_python("-m", "bench.machine_code")
    assert "cuda" in report and "triton" in report


@pytest.mark.parametrize("target", ["sm_80", "sm_90", "gfx942"])
def test_triton_compiles_every_branch(target):
    assert int(run_python(__file__, target)) == 16


def compile_every_branch(target):
    import torch
    from problems import problem

    from bench.triton_build import compile_launches

    ones = torch.ones
    calls = [
        ("labels", (9, 91), torch.float16, {}),
        (
            "labels",
            (1, 1),
            torch.float32,
            {"gamma": 1.5, "grad_scale": ones(1), "normalizer": ones(1).long()},
        ),
        (
            "labels",
            (2, 5, 24),
            torch.bfloat16,
            {"label_smoothing": 0.1, "weight": ones(1), "reduction": "none"},
        ),
        ("quality", (9, 20), torch.float64, {"weight": ones(1), "class_weight": ones(20)}),
        ("varifocal", (2, 5, 7), torch.float32, {"class_weight": ones(5), "grad_scale": None}),
        ("dense", (9, 20), torch.float16, {"weight": ones(9, 1), "reduction": "none"}),
        (
            "dense",
            (9, 20),
            torch.float64,
            {"gamma": 0.5, "weight": ones(9, 20).bool(), "reduction": "sum"},
        ),
        ("gaussian", (9, 20), torch.bfloat16, {"beta": 3}),
    ]

    def call_all(backend):
        for name, shape, dtype, extra in calls:
            function, (x, *others), options = problem(name, shape, dtype, class_dim=1)
            loss = function(x.requires_grad_(), *others, **options, **extra, backend=backend)
            loss.backward(torch.full_like(loss, 3))

    return len(compile_launches(call_all, target))


if __name__ == "__main__":
    print(compile_every_branch(sys.argv[1]))
