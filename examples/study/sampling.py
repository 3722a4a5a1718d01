"""The older cures for imbalance: cross entropy on a few anchors chosen from each image."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache

import torch
from detector.anchors import BACKGROUND, IGNORE, is_positive, make_anchors
from detector.losses import FocalLoss
from torch import Tensor
from torchvision.ops import nms

from focal_cuda import sigmoid_focal_loss_with_labels

NEGATIVES_PER_POSITIVE = 3
_NMS_IOU = 0.5  # the paper's best setting for mining
_CANDIDATES_PER_PICK = 8  # suppression is quadratic, so it sees only the hardest anchors

# Maps one image's logits [anchors, classes] and labels [anchors] to the indices of some anchors.
Sampler = Callable[[Tensor, Tensor], Tensor]

CROSS_ENTROPY = FocalLoss(alpha=-1, gamma=0)


@dataclass(frozen=True)
class SampledCrossEntropy:
    sampler: Sampler

    def __call__(self, logits: Tensor, labels: Tensor) -> Tensor:
        chosen = torch.zeros_like(labels, dtype=torch.bool)
        for image in range(len(labels)):
            chosen[image, self.sampler(logits[image].detach(), labels[image])] = True
        return CROSS_ENTROPY(logits, labels, weight=chosen)


def random_one_to_three(logits: Tensor, labels: Tensor) -> Tensor:
    """Every positive and three random negatives for each, as two-stage detectors sample."""
    positives, negatives = _indices(is_positive(labels)), _indices(labels == BACKGROUND)
    drawn = torch.randperm(len(negatives))[: NEGATIVES_PER_POSITIVE * len(positives)]
    return torch.cat([positives, negatives[drawn]])


def hardest_one_to_three(logits: Tensor, labels: Tensor) -> Tensor:
    """Every positive and the three hardest negatives for each."""
    positives = _indices(is_positive(labels))
    count = NEGATIVES_PER_POSITIVE * len(positives)
    return torch.cat([positives, _hardest(logits, labels, labels == BACKGROUND, count)])


def hardest_of_any_kind(logits: Tensor, labels: Tensor) -> Tensor:
    """As many anchors as the 1:3 samplers take, but the hardest, whether positive or negative."""
    count = (1 + NEGATIVES_PER_POSITIVE) * int(is_positive(labels).sum())
    return _hardest(logits, labels, labels != IGNORE, count)


def _hardest(logits: Tensor, labels: Tensor, eligible: Tensor, count: int) -> Tensor:
    """Online hard example mining: rank by loss, suppress overlapping anchors, take the top."""
    losses = sigmoid_focal_loss_with_labels(
        logits, labels, alpha=-1, gamma=0, reduction="none", ignore_index=IGNORE
    ).sum(dim=-1)
    pool = _indices(eligible)
    top_losses, top = losses[pool].topk(min(_CANDIDATES_PER_PICK * count, len(pool)))
    candidates = pool[top]
    return candidates[nms(_anchors()[candidates], top_losses, _NMS_IOU)[:count]]


def _indices(mask: Tensor) -> Tensor:
    return mask.nonzero().squeeze(1)


_anchors = cache(make_anchors)
