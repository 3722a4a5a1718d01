"""What the `focal-cuda` command and the benchmarks share: inputs, the unfused loss and a timer."""

import statistics
import time
from collections.abc import Callable, Mapping
from functools import partial

import torch
import torch.nn.functional as F
from torch import Tensor

BACKGROUND, IGNORE = -1, -2


def best_device() -> torch.device:
    return torch.device("cuda" if torch.cuda.is_available() else "cpu")


def detector_labels(
    anchors: tuple[int, ...], classes: int, positive: float, ignored: float
) -> Tensor:
    draw = torch.rand(anchors)
    others = torch.where(draw < positive + ignored, IGNORE, BACKGROUND)
    return torch.where(draw < positive, torch.randint(classes, anchors), others)


def one_hot(inputs: Tensor, labels: Tensor, class_dim: int) -> Tensor:
    classes = torch.arange(inputs.shape[class_dim], device=inputs.device)
    classes = classes.view(-1, *[1] * (inputs.dim() - 1 - class_dim))
    return (labels.unsqueeze(class_dim) == classes).to(inputs.dtype)


def unfused_focal_losses(
    inputs: Tensor, targets: Tensor, gamma: float = 2, smoothing: float = 0
) -> Tensor:
    """The textbook formula, as detectors write it, with alpha 0.25."""
    p = inputs.sigmoid()
    missed = 1 - (p * targets + (1 - p) * (1 - targets))
    smoothed = targets * (1 - smoothing) + smoothing / 2 if smoothing else targets
    entropy = F.binary_cross_entropy_with_logits(inputs, smoothed, reduction="none")
    return (0.25 * targets + 0.75 * (1 - targets)) * (entropy * missed**gamma)


def training_step(loss: Callable[[Tensor], Tensor], inputs: Tensor) -> tuple[Tensor, Tensor]:
    leaf = inputs.detach().requires_grad_()
    result = loss(leaf)
    return result.detach(), torch.autograd.grad(result, leaf)[0]


def wall_time(step: Callable[[], object], device: torch.device) -> float:
    synchronize = torch.get_device_module(device).synchronize
    synchronize()
    start = time.perf_counter()
    step()
    synchronize()
    return time.perf_counter() - start


def interleaved_medians(
    timers: Mapping[str, Callable[[], float]], rounds: int = 5
) -> dict[str, float]:
    """Takes the timers in turn, so that a change in the machine's load falls on all alike."""
    # On Zen 5, torch's AVX-512 log1p is 20 times slower until each thread has squared an fp16
    # tensor. Left so, it would flatter the fused loss.
    torch.ones(2**20, dtype=torch.float16, device="cpu").pow(2)
    samples: dict[str, list[float]] = {name: [] for name in timers}
    for timer in timers.values():
        timer()
    for _ in range(rounds):
        for name, timer in timers.items():
            turn_ends = time.perf_counter() + 0.05
            samples[name].append(timer())
            while time.perf_counter() < turn_ends:
                samples[name].append(timer())
    return {name: statistics.median(times) for name, times in samples.items()}


def wall_medians(
    steps: Mapping[str, Callable[[], object]], device: torch.device, rounds: int = 5
) -> dict[str, float]:
    timers = {name: partial(wall_time, step, device) for name, step in steps.items()}
    return interleaved_medians(timers, rounds)
