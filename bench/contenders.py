"""A case's tensors, and its loss as we and each peer compute it."""

from collections.abc import Callable
from functools import partial
from importlib import import_module
from importlib.util import find_spec

import torch
import torch.nn.functional as F
from torch import Tensor

import focal_cuda
from focal_cuda.benchmarking import (
    BACKGROUND,
    IGNORE,
    detector_labels,
    one_hot,
    unfused_focal_losses,
)

from .cases import Case

Loss = Callable[[Tensor], Tensor]

_OURS: dict[str, tuple[Callable[..., Tensor], type[torch.nn.Module]]] = {
    "quality": (focal_cuda.quality_focal_loss, focal_cuda.QualityFocalLoss),
    "varifocal": (focal_cuda.varifocal_loss, focal_cuda.VarifocalLoss),
    "gaussian": (focal_cuda.gaussian_focal_loss, focal_cuda.GaussianFocalLoss),
    **dict.fromkeys(
        ("dense", "mask"), (focal_cuda.sigmoid_focal_loss, focal_cuda.SigmoidFocalLoss)
    ),
    **dict.fromkeys(
        ("labels", "smoothed"),
        (focal_cuda.sigmoid_focal_loss_with_labels, focal_cuda.SigmoidFocalLossWithLabels),
    ),
}


class Problem:
    def __init__(self, case: Case, device: torch.device) -> None:
        self.case, shape, axis = case, case.shape, case.class_dim
        self.smoothing = 0.1 * (case.loss == "smoothed")
        torch.manual_seed(0)
        with device:
            if case.holding == "strided":
                inputs = torch.empty(*shape[:-1], shape[-1] + 3, dtype=case.dtype)[..., :-3]
            else:
                offset = int(case.holding == "misaligned")
                inputs = torch.empty(torch.Size(shape).numel() + offset, dtype=case.dtype)[
                    offset:
                ].view(shape)
            self.inputs = inputs.normal_(*case.logits)
            self.labels = detector_labels(
                shape[:axis] + shape[axis + 1 :], shape[axis], *case.special
            )
            self.scores = torch.rand(self.labels.shape)
            self.positives = (self.labels >= 0).sum().clamp(min=2)
            self.anchor_weight = torch.rand(self.labels.shape) if case.weight == "anchor" else None
            self.class_weight = torch.rand(shape[axis]) if case.weight == "class" else None
            self.targets = self._dense_targets()

    def _dense_targets(self) -> Tensor | None:
        if self.case.loss == "dense":
            return one_hot(self.inputs, self.labels, self.case.class_dim)
        if self.case.loss == "mask":  # scattered, so that no stretch is all background
            return (torch.rand_like(self.inputs) < 0.3).to(self.inputs.dtype)
        if self.case.loss == "gaussian":
            return (torch.rand_like(self.inputs) ** 8 * 1.02).clamp(max=1)
        return None

    def floor_bytes(self) -> int:
        """Each operand read once, and each output written once."""
        outputs = (self.case.upstream != "no gradient") + (self.case.reduction == "none")
        read = (self.labels if self.targets is None else self.targets, self.anchor_weight)
        return self.inputs.nbytes * (1 + outputs) + sum(t.nbytes for t in read if t is not None)

    def ours(self, backend: str | None) -> Loss:
        case = self.case
        options: dict[str, object] = {"reduction": case.reduction, "backend": backend}
        if self.targets is None:
            tensors = [self.labels] + [self.scores] * (case.loss in ("quality", "varifocal"))
            options |= {
                "background_index": BACKGROUND,
                "ignore_index": IGNORE,
                "class_dim": case.class_dim,
            }
            options |= {"weight": self.anchor_weight, "class_weight": self.class_weight}
        else:
            tensors = [self.targets]
            if self.anchor_weight is not None:
                options["weight"] = self.anchor_weight.unsqueeze(case.class_dim)
        for name, value, usual in (
            ("gamma", case.gamma, 2),
            ("label_smoothing", self.smoothing, 0),
        ):
            if value != usual:
                options[name] = value
        if case.upstream == "unknown":
            options["grad_scale"] = None
        divided_outside = case.upstream == "unexpected" or case.reduction == "none"
        if not divided_outside:
            options["normalizer"] = self.positives
        function, module = _OURS[case.loss]
        call = module(**options) if case.interface == "module" else partial(function, **options)

        def loss(inputs: Tensor) -> Tensor:
            result = call(inputs, *tensors)
            if case.reduction == "none":
                result = result.sum(dtype=torch.float32)
            return result / self.positives if divided_outside else result

        return (
            torch.compile(loss, fullgraph=True, dynamic=False)
            if case.interface == "compiled"
            else loss
        )

    def unfused(self, inputs: Tensor) -> Tensor:
        case, axis = self.case, self.case.class_dim
        targets = one_hot(inputs, self.labels, axis) if self.targets is None else self.targets
        if case.loss in ("quality", "varifocal"):
            q, p = targets * self.scores.unsqueeze(axis).to(inputs.dtype), inputs.sigmoid()
            factor = (q - p) ** 2 if case.loss == "quality" else q + 0.75 * p**2 * (1 - targets)
            losses = factor * F.binary_cross_entropy_with_logits(inputs, q, reduction="none")
        elif case.loss == "gaussian":
            p, peak = inputs.sigmoid(), (targets == 1).to(inputs.dtype)
            factor = torch.where(targets == 1, (1 - p) ** 2, (1 - targets) ** 4 * p**2)
            losses = factor * F.binary_cross_entropy_with_logits(inputs, peak, reduction="none")
        else:
            losses = unfused_focal_losses(inputs, targets, case.gamma, self.smoothing)
        if self.targets is None:
            losses = losses * (self.labels != IGNORE).unsqueeze(axis)
        if self.anchor_weight is not None:
            losses = losses * self.anchor_weight.unsqueeze(axis)
        if self.class_weight is not None:
            losses = losses * self.class_weight
        total = losses.sum(dtype=torch.float32) / self.positives
        return total / inputs.numel() if case.reduction == "mean" else total

    def library_peers(self) -> dict[str, Loss]:
        """apex and mmcv, where they are installed and cover the case."""
        case, classes = self.case, self.case.shape[-1]
        plain = Case(case.name, case.shape, case.target, dtype=case.dtype, gamma=case.gamma)
        if not self.inputs.is_cuda or case != plain or case.dtype == torch.bfloat16:
            return {}
        peers: dict[str, Loss] = {}
        if find_spec("apex") and classes % 8 == 0:  # it needs the classes padded
            apex = import_module("apex.contrib.focal_loss.focal_loss").focal_loss
            count = self.positives.float().view(1)
            peers["apex"] = lambda x: apex(x, self.labels, count, classes, 0.25, case.gamma)
        if find_spec("mmcv"):  # it cannot ignore anchors, so they count as background
            mmcv = import_module("mmcv.ops").sigmoid_focal_loss
            rows = torch.where(self.labels < 0, classes, self.labels).flatten()
            peers["mmcv"] = lambda x: (
                mmcv(x.flatten(0, 1), rows, case.gamma, 0.25, None, "sum") / self.positives
            )
        return peers
