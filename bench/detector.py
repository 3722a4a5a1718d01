"""torchvision's RetinaNet and FCOS before and after `fuse_loss`: the loss, and the whole step."""

import argparse
import copy
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any
from unittest import mock

import torch
from torch import Tensor, nn
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves
from torchvision.models import detection

from focal_cuda.benchmarking import best_device, training_step, wall_medians
from focal_cuda.integrations.torchvision import fuse_loss

from . import measure

BUILDERS = {"RetinaNet": detection.retinanet_resnet50_fpn, "FCOS": detection.fcos_resnet50_fpn}
_IMAGES, _BOXES = 2, 12


class Traffic(TorchDispatchMode):
    """Counts the bytes that ops take and return, and the ops that make the host wait for a GPU."""

    def __init__(self) -> None:
        super().__init__()
        self.bytes = self.syncs = 0

    def __torch_dispatch__(self, op: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        result, name = op(*args, **kwargs or {}), op.name()
        indices = args[1] if name.startswith(("aten::index.", "aten::index_put")) else ()
        masked = any(index is not None and index.dtype == torch.bool for index in indices)
        self.syncs += masked or name in ("aten::nonzero", "aten::_local_scalar_dense")
        # With the expected upstream, settle_ reads two numbers and returns.
        if not op.is_view and name != "focal_cuda::settle_":
            reads = () if "_like" in name or "::new_" in name else args
            tensors = {id(t): t for t in tree_leaves((reads, result)) if isinstance(t, Tensor)}
            self.bytes += sum(min(t.nbytes, t.untyped_storage().nbytes()) for t in tensors.values())
        return result


def _annotations(size: int) -> dict[str, Tensor]:
    corners = torch.rand(_BOXES, 2) * size / 2
    boxes = torch.cat([corners, corners + (0.05 + 0.4 * torch.rand(_BOXES, 2)) * size], 1)
    return {"boxes": boxes, "labels": torch.randint(91, (_BOXES,))}


def _loss_alone(model: Any, batch: tuple[Any, Any]) -> tuple[Callable[[Tensor], Tensor], Tensor]:
    """The method that `fuse_loss` replaces, as a function of the logits; and the batch's logits."""
    head = model.head.classification_head if isinstance(model, detection.RetinaNet) else model.head
    with mock.patch.object(head, "compute_loss", wraps=head.compute_loss) as spy, torch.no_grad():
        model(*batch)
    targets, outputs, *rest = spy.call_args.args

    def loss(logits: Tensor) -> Tensor:
        result = head.compute_loss(targets, {**outputs, "cls_logits": logits}, *rest)
        return result["classification"] if isinstance(result, dict) else result

    return loss, outputs["cls_logits"]


def _whole_step(model: nn.Module, batch: tuple[Any, Any]) -> Callable[[], None]:
    # A rate of 0 keeps the random weights from diverging, and costs the same.
    optimizer = torch.optim.SGD(model.parameters(), lr=0.0, momentum=0.9)

    def step() -> None:
        torch.stack([*model(*batch).values()]).sum().backward()
        optimizer.step()
        optimizer.zero_grad()

    return step


def run(name: str, size: int, device: torch.device) -> measure.Row:
    torch.manual_seed(0)
    torch.compiler.reset()
    with device:
        stock = BUILDERS[name](weights_backbone=None, min_size=size, max_size=size)
        batch = torch.rand(_IMAGES, 3, size, size), [_annotations(size) for _ in range(_IMAGES)]
    models = {"before": stock, "after": fuse_loss(copy.deepcopy(stock))}
    steps = {when: _whole_step(model, batch) for when, model in models.items()}
    losses: dict[str, Callable[[], object]] = {}
    traffic = {}
    for when, model in models.items():
        loss, logits = _loss_alone(model, batch)
        losses[when] = partial(training_step, loss, logits)
        losses[f"{when}, compiled"] = partial(training_step, torch.compile(loss), logits)
        with Traffic() as traffic[when]:
            losses[when]()

    return {
        "model": name,
        "logits": tuple(logits.shape),
        "loss_seconds": wall_medians(losses, device),
        "bytes_per_logit": {when: each.bytes / logits.numel() for when, each in traffic.items()},
        "syncs": {when: each.syncs for when, each in traffic.items()},
        "step_seconds": wall_medians(steps, device),
        "step_peak_bytes": {when: measure.peak_bytes(step, device) for when, step in steps.items()},
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--size", type=int, default=800, help="the side of the two images")
    parser.add_argument("--output", type=Path, help="a JSON file, written after each model")
    arguments = parser.parse_args()
    measure.reuse_freed_memory()
    rows = (run(name, arguments.size, best_device()) for name in BUILDERS)
    measure.record(rows, str, arguments.output)


if __name__ == "__main__":
    main()
