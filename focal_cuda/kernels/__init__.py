"""The kernel backends, and the choice between them."""

import warnings
from collections.abc import Hashable
from functools import cache
from typing import NamedTuple, Protocol

import torch

from ..context import outside_tracing
from .job import Job
from .native import CpuKernel, CudaKernel
from .triton_backend import TritonKernel

# After torch, so that both use the OpenMP runtime that torch loaded.
import _focal_cuda  # isort: skip


class Kernel(Hashable, Protocol):
    device_type: str

    def probe(self, device: torch.device) -> str:
        """Describes the kernel, or raises RuntimeError with why it cannot run and what to do."""

    def run(self, job: Job) -> None:
        """Fills the job's buffers."""


# Fastest first.
KERNELS: dict[str, Kernel] = {
    "cuda": CudaKernel(_focal_cuda),
    "triton": TritonKernel(),
    "cpu": CpuKernel(_focal_cuda),
}


class BackendStatus(NamedTuple):
    available: bool
    detail: str  # if unavailable: why, and what to do


@cache
def _status(kernel: Kernel, device: torch.device) -> BackendStatus:
    try:
        with outside_tracing():
            return BackendStatus(True, kernel.probe(device))
    except RuntimeError as error:
        return BackendStatus(False, str(error))


def backends() -> dict[str, BackendStatus]:
    """Says for each backend whether it can run (on the current GPU) and, if not, what to do."""
    found = {name: _status(each, torch.device(each.device_type)) for name, each in KERNELS.items()}
    return {**found, "reference": BackendStatus(True, "pure PyTorch, on any device")}


@cache
def _fastest(device: torch.device) -> str:
    chosen, obstacles = "reference", []
    for name, kernel in KERNELS.items():
        if kernel.device_type == device.type:
            available, detail = _status(kernel, device)
            if available:
                chosen = name
                break
            obstacles.append(f"{name}: {detail}")
    if obstacles:
        message = f"focal_cuda is using its slower {chosen} backend on {device}. "
        warnings.warn(message + ". ".join(obstacles), RuntimeWarning, stacklevel=5)
    return chosen


@torch.compiler.assume_constant_result
def select(name: str | None, device: torch.device) -> str:
    """The backend for tensors on `device`. A named one runs or raises."""
    if name is None:
        return _fastest(device)
    if name == "reference":
        return name
    if name not in KERNELS:
        raise ValueError(f"backend must be None or one of {[*KERNELS, 'reference']}, got {name!r}")
    kernel = KERNELS[name]
    if kernel.device_type != device.type:
        raise ValueError(
            f"backend {name!r} needs {kernel.device_type} tensors, but inputs is on {device}"
        )
    available, detail = _status(kernel, device)
    if not available:
        raise RuntimeError(f"backend {name!r} cannot run: {detail}")
    return name
