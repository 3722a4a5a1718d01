"""Draw the two figures of docs/choosing-alpha-and-gamma.md, with focal_cuda's own losses."""

import argparse
from pathlib import Path

import torch
from detector.anchors import BACKGROUND, IGNORE, is_positive, make_training_set
from detector.inference import predict
from detector.model import Detector
from detector.scenes import make_scenes
from matplotlib.figure import Figure
from matplotlib.ticker import LogLocator, PercentFormatter
from torch import Tensor

from focal_cuda import sigmoid_focal_loss, sigmoid_focal_loss_with_labels

GAMMAS = (0, 0.5, 1, 2, 5)
_SCENES = 200
_DPI = 110


def draw_loss_curves() -> Figure:
    figure = Figure(figsize=(5.5, 3.4), layout="constrained")
    axes = figure.subplots()
    p_t = torch.linspace(0.005, 0.999, 400)
    for gamma in GAMMAS:
        loss = sigmoid_focal_loss(p_t.logit(), torch.ones_like(p_t), alpha=-1, gamma=gamma)
        axes.plot(p_t, loss, label=f"gamma {gamma}" + (" (cross entropy)" if gamma == 0 else ""))
    axes.set(xlabel="$p_t$, the probability of the true label", xlim=(0, 1))
    axes.set(ylabel="loss", ylim=(0, 5))
    axes.grid(alpha=0.3)
    axes.legend()
    return figure


def draw_loss_shares(model: Detector) -> Figure:
    scenes = make_scenes("test", _SCENES)
    logits = torch.stack([logits for logits, _ in predict(model, scenes)])
    labels = make_training_set(scenes).tensors[1]
    groups = {"positive": is_positive(labels), "negative": labels == BACKGROUND}
    figure = Figure(figsize=(9, 3.4), layout="constrained")
    panels = figure.subplots(1, len(groups), sharey=True)
    for gamma in GAMMAS:
        losses = sigmoid_focal_loss_with_labels(
            logits, labels, alpha=-1, gamma=gamma, reduction="none", ignore_index=IGNORE
        ).sum(dim=-1)
        for axes, members in zip(panels, groups.values(), strict=True):
            axes.plot(*cumulative_share(losses[members]), label=f"gamma {gamma}")
    for axes, (kind, members) in zip(panels, groups.items(), strict=True):
        axes.set(title=f"{int(members.sum()):,} {kind} anchors", xscale="log")
        axes.set(xlabel="share of the anchors, hardest first")
        axes.xaxis.set_major_formatter(lambda share, _: f"{100 * share:g}%")
        axes.xaxis.set_major_locator(LogLocator(numticks=5))
        axes.grid(alpha=0.3)
    panels[0].set(ylabel="cumulative share of the loss")
    panels[0].yaxis.set_major_formatter(PercentFormatter(xmax=1))
    panels[0].legend()
    return figure


def cumulative_share(losses: Tensor) -> tuple[Tensor, Tensor]:
    """Return rising shares of the items, hardest first, and the share of the loss in each."""
    running_total = losses.double().sort(descending=True).values.cumsum(dim=0)
    return torch.arange(1, len(losses) + 1) / len(losses), running_total / running_total[-1]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("weights", type=Path, help="the weights.pt that train_detector.py wrote")
    parser.add_argument("output", type=Path, help="the folder for the figures")
    arguments = parser.parse_args()
    if not arguments.weights.is_file():
        parser.error(f"{arguments.weights} is no file: run train_detector.py first")
    model = Detector()
    model.load_state_dict(torch.load(arguments.weights, map_location="cpu"))
    arguments.output.mkdir(parents=True, exist_ok=True)
    draw_loss_curves().savefig(arguments.output / "focal-loss-curves.png", dpi=_DPI)
    draw_loss_shares(model).savefig(arguments.output / "focal-loss-shares.png", dpi=_DPI)


if __name__ == "__main__":
    main()
