"""Lists the backends, then checks and times a RetinaNet-sized loss on the fastest one."""

import argparse
import sys
from functools import partial

import torch
from torch import Tensor

from . import backends, kernels, reference, sigmoid_focal_loss_with_labels
from .benchmarking import (
    BACKGROUND,
    IGNORE,
    best_device,
    detector_labels,
    one_hot,
    training_step,
    unfused_focal_losses,
    wall_medians,
)

SHAPE = (2, 120_087, 91)


def _worst_errors(
    inputs: Tensor, labels: Tensor, loss: Tensor, gradient: Tensor
) -> tuple[float, float]:
    """Relative to the fp64 reference, taken in pieces to spare memory."""
    exact_loss, worst = 0.0, []
    pieces = (each.split(4096, dim=1) for each in (inputs, labels, gradient))
    for x, own_labels, actual in zip(*pieces, strict=True):
        exact = partial(
            reference.sigmoid_focal_loss_with_labels,
            labels=own_labels,
            background_index=BACKGROUND,
            ignore_index=IGNORE,
        )
        piece_loss, piece_gradient = training_step(exact, x.double())
        exact_loss += piece_loss.item()
        worst.append(
            ((actual - piece_gradient).abs() / piece_gradient.abs().clamp(min=1e-30)).max()
        )
    return abs(loss.item() / exact_loss - 1), torch.stack(worst).max().item()


def main() -> None:
    argparse.ArgumentParser(prog="focal-cuda", description=__doc__).parse_args()
    for name, (available, detail) in backends().items():
        print(f"{name:10}{'yes' if available else 'no':4}{detail}")

    device = best_device()
    torch.manual_seed(0)
    inputs = torch.normal(-6, 1.5, SHAPE).to(device)
    labels = detector_labels(SHAPE[:2], SHAPE[2], positive=0.002, ignored=0.003).to(device)

    def fused(x: Tensor) -> Tensor:
        return sigmoid_focal_loss_with_labels(
            x, labels, background_index=BACKGROUND, ignore_index=IGNORE
        )

    def unfused(x: Tensor) -> Tensor:
        return (
            unfused_focal_losses(x, one_hot(x, labels, 2)) * (labels != IGNORE)[..., None]
        ).sum()

    loss, gradient = training_step(fused, inputs)
    print(f"\nfp32 logits {list(SHAPE)} on the {kernels.select(None, inputs.device)} backend")
    loss_error, gradient_error = _worst_errors(inputs, labels, loss, gradient)
    print(f"relative error: loss {loss_error:.1e}, worst gradient element {gradient_error:.1e}")
    if not (loss_error <= 1e-5 and gradient_error <= 2e-5):
        sys.exit("the result is outside its bounds (1e-5 and 2e-5): please report this output")

    steps = {
        "fused": partial(training_step, fused, inputs),
        "unfused": partial(training_step, unfused, inputs),
    }
    times = wall_medians(steps, device, rounds=3)
    ours, theirs = times["fused"] * 1e3, times["unfused"] * 1e3
    print(
        f"forward + backward: {ours:.2f} ms, against {theirs:.1f} ms for unfused PyTorch "
        f"({theirs / ours:.0f}x)"
    )
