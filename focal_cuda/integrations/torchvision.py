"""The fused loss in torchvision's RetinaNet and FCOS."""

from functools import partial
from typing import Any, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torchvision.models.detection import FCOS, RetinaNet
from torchvision.models.detection.fcos import FCOSHead
from torchvision.models.detection.retinanet import RetinaNetClassificationHead
from torchvision.ops import generalized_box_iou_loss

from ..functional import sigmoid_focal_loss_with_labels
from ..problem import Scalar, compute_dtype

Model = TypeVar("Model", bound=nn.Module)
Named = dict[str, Tensor]

# What torchvision's matchers give an anchor in place of a box's index.
_BACKGROUND, _BETWEEN_THRESHOLDS = -1, -2


def fuse_loss(model: Model, *, grad_scale: Scalar | None = 1.0) -> Model:
    """Switches a RetinaNet or FCOS to the fused classification loss, in place, and returns it.

    Its losses, gradients, detections and `state_dict` stay as they were. `grad_scale` is the
    upstream gradient to expect; calling again replaces it.
    """
    fused: partial[Any]
    if isinstance(model, RetinaNet):
        head = getattr(model.head, "classification_head", model.head)
        stock, fused = RetinaNetClassificationHead, partial(_retinanet_loss, grad_scale)
    elif isinstance(model, FCOS):
        head = model.head
        stock, fused = FCOSHead, partial(_fcos_losses, grad_scale, model.box_coder)
    else:
        raise TypeError(
            f"model must be a torchvision RetinaNet or FCOS, got {type(model).__name__}"
        )
    if getattr(type(head), "compute_loss", None) is not stock.compute_loss:
        raise TypeError(
            f"model's {type(head).__name__} computes a loss of its own, which fuse_loss would "
            "replace: call sigmoid_focal_loss_with_labels in it instead"
        )
    # Holds no reference to the head, so the model still copies and pickles.
    head.compute_loss = fused
    return model


def _anchor_labels(box_labels: list[Tensor], matches: list[Tensor]) -> Tensor:
    """Each matched anchor's label; the others keep the matcher's negative code."""
    return torch.stack(
        [
            torch.where(match < 0, match, labels[match.clamp(min=0)]) if labels.numel() else match
            for labels, match in zip(box_labels, matches, strict=True)
        ]
    )


def _as_index(labels: Tensor, classes: int) -> Tensor:
    """RetinaNet indexes with its labels, so a negative one counts from the end or is an error."""
    wrapped = torch.where(labels < 0, labels + classes, labels)
    return wrapped.masked_fill(wrapped < 0, classes)


def _retinanet_loss(
    grad_scale: Scalar | None, targets: list[Named], outputs: Named, matches: list[Tensor]
) -> Tensor:
    logits = outputs["cls_logits"]
    labels = _anchor_labels([_as_index(t["labels"], logits.shape[-1]) for t in targets], matches)
    positives = (labels >= 0).sum(1, keepdim=True).clamp(min=1)
    return sigmoid_focal_loss_with_labels(
        logits,
        labels,
        background_index=_BACKGROUND,
        ignore_index=_BETWEEN_THRESHOLDS,
        weight=positives.to(compute_dtype(logits)).reciprocal(),
        normalizer=len(targets),
        grad_scale=grad_scale,
    )


def _fcos_losses(
    grad_scale: Scalar | None,
    box_coder: Any,
    targets: list[Named],
    outputs: Named,
    anchors: list[Tensor],
    matches: list[Tensor],
) -> Named:
    """FCOS computes its three losses in one method, so the two box losses are here as well."""
    # FCOS takes a box with any negative label as background.
    labels = _anchor_labels([t["labels"].clamp(min=_BACKGROUND) for t in targets], matches)
    positives = (labels >= 0).sum().clamp(min=1)
    classification = sigmoid_focal_loss_with_labels(
        outputs["cls_logits"],
        labels,
        background_index=_BACKGROUND,
        normalizer=positives,
        grad_scale=grad_scale,
    )

    all_boxes = [target["boxes"] for target in targets]
    box_indices, boxes_before = [], 0
    for match, own_boxes in zip(matches, all_boxes, strict=True):
        box_indices.append(match + boxes_before)
        boxes_before += len(own_boxes)
    matched = (labels >= 0).nonzero(as_tuple=True)
    boxes = torch.cat(all_boxes)[torch.stack(box_indices)[matched]]
    points = torch.stack(anchors)[matched]
    predicted = box_coder.decode(outputs["bbox_regression"][matched], points)
    # The distances to the left, top, right and bottom edges, as [near or far side, x or y].
    sides = box_coder.encode(points, boxes).unflatten(-1, (2, 2))
    centerness = (sides.amin(-2) / sides.amax(-2)).prod(-1).sqrt()
    centerness_logits = outputs["bbox_ctrness"][matched].squeeze(-1)
    return {
        "classification": classification,
        "bbox_regression": generalized_box_iou_loss(predicted, boxes, reduction="sum") / positives,
        "bbox_ctrness": F.binary_cross_entropy_with_logits(
            centerness_logits, centerness, reduction="sum"
        )
        / positives,
    }
