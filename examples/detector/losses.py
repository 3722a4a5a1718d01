"""The two losses of the detector: focal loss for classes, and L1 for boxes."""

from collections.abc import Callable
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor

from detector.anchors import IGNORE, UNMATCHED, encode_boxes, is_positive
from focal_cuda import sigmoid_focal_loss_with_labels

# Maps logits [batch, anchors, classes] and labels [batch, anchors] to a scalar.
ClassLoss = Callable[[Tensor, Tensor], Tensor]


@dataclass(frozen=True)
class FocalLoss:
    """The paper's loss: the sum over all anchors, divided by the number of positive ones."""

    alpha: float = 0.25
    gamma: float = 2.0
    backend: str | None = None

    def __call__(self, logits: Tensor, labels: Tensor, weight: Tensor | None = None) -> Tensor:
        return sigmoid_focal_loss_with_labels(
            logits,
            labels,
            self.alpha,
            self.gamma,
            ignore_index=IGNORE,
            weight=weight,
            normalizer=_count_per_process(is_positive(labels)),
            backend=self.backend,
        )


def box_loss(offsets: Tensor, matches: Tensor, boxes: Tensor, anchors: Tensor) -> Tensor:
    """The L1 distance between predicted and true offsets, averaged over the matched anchors."""
    matched = matches != UNMATCHED
    image, anchor = matched.nonzero(as_tuple=True)
    targets = encode_boxes(boxes[image, matches[image, anchor].long()], anchors[anchor])
    return (offsets[image, anchor] - targets).abs().sum() / _count_per_process(matched)


def _count_per_process(mask: Tensor) -> Tensor:
    """Count `mask` on the device, as a normaliser that is never 0.

    DistributedDataParallel averages gradients over processes. Averaging the count too makes the
    gradient that of one large batch, however unevenly the objects fall.
    """
    count = torch.count_nonzero(mask)
    if not dist.is_initialized():
        return count.clamp(min=1)
    dist.all_reduce(count)
    return count.clamp(min=1) / dist.get_world_size()
