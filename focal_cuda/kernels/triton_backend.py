"""The Triton backend. It imports Triton on first use, since CPU builds of torch have none."""

import torch

from .job import Job
from .launch_shapes import multiprocessors


class TritonKernel:
    device_type = "cuda"

    def probe(self, device: torch.device) -> str:
        if not torch.cuda.is_available():
            raise RuntimeError(
                "torch sees no GPU: it needs one, its driver and a GPU build of torch"
            )
        try:
            from .triton import launch

            with torch.cuda.device(device):
                return launch.probe(device)
        except Exception as error:  # a missing compiler, header or library each raise their own
            raise RuntimeError(
                f"Triton cannot build a kernel ({type(error).__name__}: {error}): it needs the "
                "triton package, a C compiler and Python's headers at run time"
            ) from error

    def run(self, job: Job) -> None:
        from .triton import launch

        device = job.operands.inputs.device
        with torch.cuda.device(device.index):
            launch.run(job, multiprocessors(device))
