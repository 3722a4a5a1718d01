"""Times the GPU kernels at each launch shape, for focal_cuda/kernels/launch_shapes.py."""

import argparse
import itertools
from collections.abc import Callable, Iterator
from functools import partial
from pathlib import Path
from unittest import mock

import torch

from focal_cuda.benchmarking import interleaved_medians, training_step
from focal_cuda.kernels.launch_shapes import LAUNCH_SHAPES, LaunchShape

from . import measure
from .cases import Case
from .contenders import Problem

CASES = [
    Case("rows", (8, 201_600, 80), dtype=torch.float16),
    Case("planes", (8, 80, 201_600), dtype=torch.float16, class_dim=1),
    Case("dense", (8, 201_600, 80), loss="dense"),
]
# Warps per block, and warps per multiprocessor in the whole grid.
_WARPS = {"cuda": (2, 4, 8), "triton": (1, 2, 4)}
_GRID_WARPS = (32, 64, 96, 256, 1024)

MakeTimer = Callable[[Callable[[], object]], Callable[[], float]]


def sweep(problem: Problem, kernel: str, backend: str, make_timer: MakeTimer) -> measure.Row:
    """The seconds of a step on `backend` at each shape for `kernel`, fastest first."""
    step = partial(training_step, problem.ours(backend), problem.inputs)
    expected, timers = step(), {}
    for warps, grid_warps in itertools.product(_WARPS[kernel], _GRID_WARPS):
        shape = LaunchShape(warps, grid_warps // warps)
        with mock.patch.dict(LAUNCH_SHAPES, {kernel: shape}):
            torch.testing.assert_close(step(), expected)
            timers[str(tuple(shape))] = make_timer(step)
    seconds = interleaved_medians(timers, rounds=1)
    return {
        "case": problem.case.name,
        "kernel": kernel,
        "current": str(tuple(LAUNCH_SHAPES[kernel])),
        "seconds": dict(sorted(seconds.items(), key=lambda item: item[1])),
    }


def describe(row: measure.Row) -> str:
    times = "  ".join(f"{shape} {t * 1e6:.0f}" for shape, t in row["seconds"].items())
    return f"{row['kernel']}, {row['case']}, now {row['current']}, in us: {times}"


def _rows() -> Iterator[measure.Row]:
    for kernel, case in itertools.product(LAUNCH_SHAPES, CASES):
        yield sweep(Problem(case, torch.device("cuda")), kernel, kernel, measure.graph_timer)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--output", type=Path, help="a JSON file, written after each case")
    output = parser.parse_args().output
    if not torch.cuda.is_available():
        parser.error("torch sees no GPU")
    measure.record(_rows(), describe, output)


if __name__ == "__main__":
    main()
