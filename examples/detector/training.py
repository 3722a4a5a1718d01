"""The training loop, for one process or for several under torchrun."""

import itertools
from collections.abc import Iterator
from dataclasses import dataclass

import torch
import torch.distributed as dist
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

from detector.losses import ClassLoss, box_loss
from detector.model import Detector


@dataclass(frozen=True)
class Settings:
    steps: int
    learning_rate: float = 0.01
    box_weight: float = 1.0  # of the box loss, against the class loss
    batch_size: int = 4  # for each process
    seed: int = 0  # of the order of the scenes


def train(
    model: Detector, training_set: TensorDataset, class_loss: ClassLoss, settings: Settings
) -> Iterator[Tensor]:
    """Train `model` in place, one step for each item taken, and yield that step's class loss."""
    device = model.anchors.device
    network: nn.Module = DistributedDataParallel(model) if dist.is_initialized() else model
    network.train()
    optimizer = torch.optim.AdamW(
        model.parameters(), settings.learning_rate, betas=(0.9, 0.99), fused=True
    )
    scheduler = torch.optim.lr_scheduler.LambdaLR(
        optimizer, lambda step: _warm_up_then_decay(step / settings.steps)
    )
    for batch in itertools.islice(_endless_batches(training_set, settings), settings.steps):
        images, labels, matches, boxes = (tensor.to(device) for tensor in batch)
        logits, offsets = network(images)
        loss = class_loss(logits, labels)
        total = loss + settings.box_weight * box_loss(offsets, matches, boxes, model.anchors)
        optimizer.zero_grad()
        total.backward()
        # Adam remembers large gradients for hundreds of steps, which is much of a short run.
        nn.utils.clip_grad_norm_(model.parameters(), max_norm=1.0)
        optimizer.step()
        scheduler.step()
        yield loss.detach()


def _warm_up_then_decay(progress: float) -> float:
    """The share of the peak learning rate: it rises in the first 5% and falls in the last half."""
    return min(0.1 + 18 * progress, 1.0, 2 * (1 - progress))


def _endless_batches(training_set: TensorDataset, settings: Settings) -> Iterator[list[Tensor]]:
    processes, rank = (dist.get_world_size(), dist.get_rank()) if dist.is_initialized() else (1, 0)
    sampler: DistributedSampler[int] = DistributedSampler(
        training_set, processes, rank, seed=settings.seed
    )
    loader = DataLoader(training_set, settings.batch_size, sampler=sampler)
    for epoch in itertools.count():
        # The sampler shuffles with seed + epoch, so neighbouring seeds would share their epochs.
        sampler.set_epoch(1000 * epoch)
        yield from loader
