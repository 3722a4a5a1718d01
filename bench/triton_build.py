"""Compiles the Triton kernel for a GPU that is not there, exactly as a call would specialise it."""

from collections.abc import Callable
from typing import Any
from unittest import mock

import torch
from triton.backends.compiler import GPUTarget
from triton.runtime import driver

from focal_cuda.kernels import KERNELS
from focal_cuda.kernels.job import Job
from focal_cuda.kernels.triton import launch
from focal_cuda.kernels.triton.kernel import focal_loss_kernel, focal_total_kernel

TARGETS = {
    "sm_80": GPUTarget("cuda", 80, 32),
    "sm_90": GPUTarget("cuda", 90, 32),
    "gfx942": GPUTarget("hip", "gfx942", 64),
}


class _Compiler:
    """Stands in for the driver, and for a backend that compiles each job and runs none."""

    device_type = "cpu"

    def __init__(self, target: str) -> None:
        self.target = target
        self.compiled: list[Any] = []

    def get_current_device(self) -> str:
        return self.target  # Triton keeps one cache per device

    def get_current_stream(self, device: str) -> int:
        return 0

    def get_current_target(self) -> GPUTarget:
        return TARGETS[self.target]

    def probe(self, device: torch.device) -> str:
        return self.target

    def run(self, job: Job) -> None:
        programs, arguments, options = launch.plan(job, multiprocessors=132)
        self.compiled.append(focal_loss_kernel.warmup(*arguments, grid=(programs,), **options))
        if job.buffers.total is not None:
            record = job.buffers.record
            focal_total_kernel.warmup(record, programs, record, job.buffers.total, grid=(1,))


def compile_launches(call: Callable[[str], object], target: str) -> list[Any]:
    """The loss kernels that `call(backend)`, on CPU tensors, would launch on `target`."""
    compiler = _Compiler(target)
    with (
        mock.patch.object(driver, "_active", compiler),
        mock.patch.dict(KERNELS, {"triton-build": compiler}),
    ):
        call("triton-build")
    return compiler.compiled
