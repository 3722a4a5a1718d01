"""One rank of the DistributedDataParallel test. It follows the recipe in docs/training.md."""

import os
import sys
from pathlib import Path

import torch
import torch.distributed as dist

from focal_cuda import sigmoid_focal_loss_with_labels


def environment():
    return {**os.environ, "GLOO_SOCKET_IFNAME": "lo", "PYTHONPATH": str(Path(__file__).parents[1])}


def whole_batch():
    """The second image has no positives."""
    torch.manual_seed(0)
    labels = torch.full((2, 50), 20)
    labels[0, :7] = torch.randint(20, (7,))
    return torch.nn.Linear(8, 20), torch.randn(2, 50, 8), labels


if __name__ == "__main__":
    dist.init_process_group("gloo")
    rank = dist.get_rank()
    layer, features, labels = whole_batch()
    model = torch.nn.parallel.DistributedDataParallel(layer)
    num_pos = (labels[rank] < 20).sum()
    dist.all_reduce(num_pos)
    normalizer = num_pos.clamp(min=1) / dist.get_world_size()
    sigmoid_focal_loss_with_labels(
        model(features[rank]), labels[rank], normalizer=normalizer, backend="cpu"
    ).backward()
    torch.save(layer.weight.grad, Path(sys.argv[1]) / f"{rank}.pt")
    dist.destroy_process_group()
