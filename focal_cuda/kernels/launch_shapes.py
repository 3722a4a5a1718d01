"""Launch shapes of the GPU kernels. `python -m bench.gpu_check` sweeps them."""

from functools import cache
from typing import NamedTuple

import torch


class LaunchShape(NamedTuple):
    warps: int  # per block; at most 8 for the CUDA kernel
    blocks_per_multiprocessor: int  # bounds the grid, whose blocks stride over the input


LAUNCH_SHAPES = {
    "cuda": LaunchShape(warps=8, blocks_per_multiprocessor=12),
    "triton": LaunchShape(warps=1, blocks_per_multiprocessor=64),
}


@cache
def multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count
