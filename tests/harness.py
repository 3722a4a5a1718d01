"""Runs one call on any backend, the two that stand in for a GPU included."""

from contextlib import contextmanager
from importlib.util import find_spec
from unittest import mock

import _focal_cuda
import emulator
import numpy as np
import torch

from focal_cuda.kernels import KERNELS
from focal_cuda.kernels.job import SETTLE
from focal_cuda.kernels.native import CpuKernel

GPU_BACKENDS = ["cuda", "triton"]
BACKENDS = [
    "reference",
    "cpu",
    *[f"cpu-{name}" for name in _focal_cuda.instruction_sets[1:]],
    "cuda-emulated",
    "cuda-emulated-reversed",
    *["triton-interpreted"] * (find_spec("triton") is not None and not torch.cuda.is_available()),
    *GPU_BACKENDS,
]
POISON = 1234.0


class InterpretedTriton:
    device_type = "cpu"

    def probe(self, device):
        from focal_cuda.kernels.triton import launch

        with np.errstate(all="ignore"):
            return launch.probe(device)

    def run(self, job):
        from triton.runtime import interpreter

        from focal_cuda.kernels.launch_shapes import LAUNCH_SHAPES, LaunchShape
        from focal_cuda.kernels.triton import launch

        # The interpreter's time goes by the tile, and by patching the language again at every call.
        shape = LaunchShape(
            warps=16 if job.operands.inputs.numel() > 30_000 else 4, blocks_per_multiprocessor=2
        )
        large = job.operands.inputs.numel() > 2048
        patch_language = interpreter._patch_lang

        def patch_once(function):
            return patch_language(function) if function.__name__.endswith("_kernel") else None

        with (
            np.errstate(all="ignore"),
            mock.patch.dict(LAUNCH_SHAPES, {"triton": shape} if large else {}),
            mock.patch.object(interpreter, "_patch_lang", patch_once),
            mock.patch.object(interpreter, "_convert_float", self.convert_bfloat16),
        ):
            launch.run(job, multiprocessors=1)

    @staticmethod
    def convert_bfloat16(data, source, destination, rounding):
        """The interpreter's own conversion truncates, where a GPU rounds to nearest."""
        values = torch.from_numpy(np.array(data))
        if source.is_bf16():
            return values.view(torch.bfloat16).float().view(torch.uint32).numpy()
        return values.bfloat16().view(torch.uint16).numpy()


def _make_kernel(name):
    if name.startswith("cpu"):
        module = emulator.module() if emulator.SANITIZE else _focal_cuda
        return CpuKernel(module, module.instruction_sets.index(name[4:]) if name[4:] else 0)
    if name.startswith("cuda-emulated"):
        other_way = name.endswith("reversed")
        return emulator.EmulatedKernel(other_way * (emulator.REVERSED | emulator.ERR_DOWNWARDS))
    return InterpretedTriton() if name == "triton-interpreted" else KERNELS[name]


class Watched:
    """Records a kernel's launches, and spoils its outputs first so that a missed store shows."""

    def __init__(self, kernel):
        self.kernel, self.device_type, self.probe = kernel, kernel.device_type, kernel.probe
        self.stages = []

    def run(self, job):
        self.stages.append(job.stage)
        if job.stage != SETTLE:
            for output in (job.buffers.total, job.buffers.losses, job.buffers.gradient):
                if output is not None:
                    output.fill_(POISON)
        self.kernel.run(job)


class Backend:
    def __init__(self, name, stages):
        self.name, self.stages = name, stages
        self.device = "cuda" if name in GPU_BACKENDS else "cpu"

    def put(self, value):
        """Moves a tensor to the backend's device with its strides and offset."""
        if not isinstance(value, torch.Tensor) or value.device.type == self.device:
            return value
        storage = value.untyped_storage().cuda()
        moved = torch.empty(0, dtype=value.dtype, device=self.device)
        return moved.set_(storage, value.storage_offset(), value.shape, value.stride())

    def leaf(self, value):
        return self.put(value.detach()).requires_grad_()

    def call(self, function, *args, **options):
        options = {name: self.put(value) for name, value in options.items()}
        return function(*map(self.put, args), **options, backend=self.name)

    def run(self, function, inputs, *args, upstream=1.0, **options):
        """The loss and the gradient, on the CPU."""
        inputs = self.leaf(inputs)
        loss = self.call(function, inputs, *args, **options)
        upstream = self.put(torch.as_tensor(upstream, dtype=loss.dtype)).expand_as(loss)
        (gradient,) = torch.autograd.grad(loss, inputs, upstream)
        assert gradient.dtype == inputs.dtype and gradient.shape == inputs.shape
        return loss.detach().cpu(), gradient.cpu()


REFERENCE = Backend("reference", None)


@contextmanager
def plug_in(name):
    if name == "reference":
        yield REFERENCE
        return
    watched = Watched(_make_kernel(name))
    with mock.patch.dict(KERNELS, {name: watched}):
        yield Backend(name, watched.stages)
    assert watched.stages, f"the {name} kernel never ran"
