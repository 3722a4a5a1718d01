"""Times forward + backward against torch.compile, unfused PyTorch and a copy, on the GPU if any."""

import argparse
import re
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

import torch

from focal_cuda.benchmarking import best_device, interleaved_medians, training_step, wall_medians

from . import measure
from .cases import CPU_CASES, GPU_CASES, Case
from .contenders import Loss, Problem


def _contenders(problem: Problem, autotune: bool) -> dict[str, Loss]:
    on_gpu = problem.inputs.is_cuda
    compiled = partial(torch.compile, problem.unfused, fullgraph=True, dynamic=False)
    losses = {"ours": problem.ours("cuda" if on_gpu else "cpu"), "compile": compiled()}
    if on_gpu:
        losses["triton"] = problem.ours("triton")
        if autotune:
            losses["max-autotune"] = compiled(mode="max-autotune-no-cudagraphs")
    return {**losses, "unfused": problem.unfused, **problem.library_peers()}


def run(case: Case, device: torch.device, autotune: bool) -> dict[str, Any]:
    torch.compiler.reset()
    problem = Problem(case, device)
    inputs, losses = problem.inputs, _contenders(problem, autotune)
    # A faster loss counts only if it is the same loss. In 16 bits the peers are too coarse.
    if case.dtype == torch.float32:
        torch.testing.assert_close(
            losses["ours"](inputs), losses["unfused"](inputs), rtol=2e-3, atol=0
        )

    steps: dict[str, Callable[[], object]] = {
        name: partial(loss, inputs)
        if case.upstream == "no gradient"
        else partial(training_step, loss, inputs)
        for name, loss in losses.items()
    }
    steps["copy"] = inputs.clone
    wall = wall_medians(steps, device)
    peaks = {name: measure.peak_bytes(step, device) for name, step in steps.items()}
    seconds = wall
    if device.type == "cuda":
        seconds = interleaved_medians(
            {name: measure.graph_timer(step) for name, step in steps.items()}, 3
        )
    return {
        "case": case.name,
        "shape": case.shape,
        "dtype": str(case.dtype).removeprefix("torch."),
        "target": case.target if device.type == "cpu" else None,
        "seconds": seconds,
        **({"eager_seconds": wall} if device.type == "cuda" else {}),
        "peak_bytes": peaks,
        "gb_per_s": problem.floor_bytes() / seconds["ours"] / 1e9,
        "copy_gb_per_s": 2 * inputs.nbytes / seconds["copy"] / 1e9,
    }


def _describe(row: dict[str, Any]) -> str:
    ours = row["seconds"]["ours"]
    ratios = "".join(
        f"  {name} {t / ours:5.1f}x"
        for name, t in row["seconds"].items()
        if name not in ("ours", "copy")
    )
    return (
        f"{row['case']:32}{ours * 1e3:9.3f} ms{ratios}  {row['gb_per_s']:.0f} GB/s "
        f"(copy {row['copy_gb_per_s']:.0f})  peak {row['peak_bytes']['ours'] / 1e6:.0f} MB"
    )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", default="", help="a regular expression for the cases' names")
    parser.add_argument(
        "--autotune", default="^Objects365", help="on a GPU: the cases that max-autotune joins"
    )
    parser.add_argument("--output", type=Path, help="a JSON file, written after each case")
    arguments = parser.parse_args()
    measure.reuse_freed_memory()
    device = best_device()
    cases = GPU_CASES if device.type == "cuda" else CPU_CASES
    rows = (
        run(case, device, bool(re.search(arguments.autotune, case.name)))
        for case in cases
        if re.search(arguments.only, case.name)
    )
    measure.record(rows, _describe, arguments.output)


if __name__ == "__main__":
    main()
