"""The two backends in the compiled module: the CPU kernel and the CUDA kernel."""

from types import ModuleType
from typing import Any

import torch

from ..problem import bad_value_error
from .job import Job
from .launch_shapes import LAUNCH_SHAPES, multiprocessors

# In the order of csrc/arguments.h.
_DTYPES = "float16 bfloat16 float32 float64 uint8 int8 int16 int32 int64 bool"
_CODES = {getattr(torch, name): code for code, name in enumerate(_DTYPES.split())}


def arguments(module: ModuleType, job: Job) -> Any:
    options = job.options
    return module.Arguments(
        job.stage,
        options.loss,
        options.coefficients,
        job.shape,
        job.weight_strides,
        options.background,
        options.ignore,
        job.divisor,
        job.expected_upstream,
        job.upstream_per_logit,
        [t if t is None else (t.data_ptr(), _CODES[t.dtype]) for t in job.operands + job.buffers],
    )


class CpuKernel:
    device_type = "cpu"

    def __init__(self, module: ModuleType, build: int = 0) -> None:
        self.module, self.build = module, build

    def probe(self, device: torch.device) -> str:
        return f"{self.module.instruction_sets[self.build]} kernel"

    def run(self, job: Job) -> None:
        bad = self.module.run_cpu(arguments(self.module, job), self.build, torch.get_num_threads())
        if bad is not None:
            raise bad_value_error(job.operands, job.options, bad)


class CudaKernel:
    device_type = "cuda"

    def __init__(self, module: ModuleType) -> None:
        self.module = module

    def probe(self, device: torch.device) -> str:
        built = self.module.cuda_architectures
        if not built:
            raise RuntimeError(
                "focal-cuda was built with FOCAL_CUDA_BUILD_CUDA=0: reinstall without it"
            )
        if not torch.cuda.is_available() or torch.version.hip:
            raise RuntimeError(
                f"built for {built}, but torch sees no NVIDIA GPU: it needs one, its driver and a "
                "CUDA build of torch"
            )
        try:
            with torch.cuda.device(device):
                self.module.probe_cuda(torch.cuda.current_device())
        except RuntimeError as error:
            raise RuntimeError(
                f"the kernels, built for {built}, do not load ({error}): update the driver, or "
                "reinstall with an nvcc that it supports and this card in TORCH_CUDA_ARCH_LIST"
            ) from error
        return f"built for {built}"

    def run(self, job: Job) -> None:
        device = job.operands.inputs.device
        with torch.cuda.device(device.index):
            stream = torch.cuda.current_stream(device.index).cuda_stream
            self.launch(job, device.index, stream, multiprocessors(device))

    def launch(self, job: Job, device: int, stream: int, multiprocessors: int) -> None:
        shape = LAUNCH_SHAPES["cuda"]
        blocks = multiprocessors * shape.blocks_per_multiprocessor
        partials = None if job.buffers.total is None else job.buffers.record.new_empty(blocks)
        address = 0 if partials is None else partials.data_ptr()
        self.module.run_cuda(
            arguments(self.module, job), device, stream, 32 * shape.warps, blocks, address
        )
