"""Train a small digit detector with the fused focal loss, score it, and draw its detections.

Run it with python, or with torchrun for several processes.
"""

import argparse
import os
from pathlib import Path

import torch
import torch.distributed as dist
from detector.anchors import BACKGROUND, is_positive, make_training_set
from detector.evaluation import average_precision
from detector.inference import detect
from detector.losses import FocalLoss
from detector.model import Detector
from detector.picture import save_picture
from detector.scenes import make_scenes
from detector.training import Settings, train
from tqdm import tqdm

_STEPS_BETWEEN_READINGS = 20  # reading the loss waits for the GPU
_SCENES_IN_PICTURE = 4


def positive_int(text: str) -> int:
    if int(text) < 1:
        raise argparse.ArgumentTypeError(f"expected 1 or more, got {text}")
    return int(text)


def parse_arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.ArgumentDefaultsHelpFormatter
    )
    add = parser.add_argument
    add("--steps", type=positive_int, default=4000, help="optimiser steps")
    add("--train-scenes", type=positive_int, default=3000, help="scenes to train on")
    add("--test-scenes", type=positive_int, default=500, help="held-out scenes to score on")
    add("--alpha", type=float, default=FocalLoss.alpha, help="weight of positives; -1 for none")
    add("--gamma", type=float, default=FocalLoss.gamma, help="focusing exponent")
    add("--box-weight", type=float, default=Settings.box_weight, help="weight of the box loss")
    add("--backend", help="a name from focal_cuda.backends(); None takes the fastest")
    default_device = "cuda" if torch.cuda.is_available() else "cpu"
    add("--device", choices=["cpu", "cuda"], default=default_device, help="where to train")
    add("--seed", type=int, default=0, help="of the first weights and the order of the scenes")
    add("--output", type=Path, default=Path("runs/detector"), help="folder for the results")
    arguments = parser.parse_args()
    if not 0 <= arguments.box_weight < float("inf"):
        parser.error(f"--box-weight must be finite and not negative, got {arguments.box_weight}")
    if arguments.device == "cuda" and local_rank() >= torch.cuda.device_count():
        parser.error(f"there is no GPU {local_rank()}: start fewer processes or use --device cpu")
    return arguments


def local_rank() -> int:
    return int(os.environ.get("LOCAL_RANK", "0"))


def fit(model: Detector, arguments: argparse.Namespace, *, show_progress: bool) -> list[float]:
    """Train `model`, and return the class loss of each step."""
    training_set = make_training_set(make_scenes("train", arguments.train_scenes))
    labels = training_set.tensors[1]
    imbalance = (labels == BACKGROUND).count_nonzero() / is_positive(labels).count_nonzero()
    class_loss = FocalLoss(arguments.alpha, arguments.gamma, arguments.backend)
    settings = Settings(arguments.steps, box_weight=arguments.box_weight, seed=arguments.seed)
    if show_progress:
        print(f"Training on {arguments.device}: 1 positive anchor to {imbalance:,.0f} negatives")
    losses = []
    with tqdm(total=settings.steps, unit="step", disable=not show_progress) as bar:
        for loss in train(model, training_set, class_loss, settings):
            losses.append(loss)
            bar.update()
            if len(losses) % _STEPS_BETWEEN_READINGS == 0:
                recent = torch.stack(losses[-_STEPS_BETWEEN_READINGS:]).mean()
                bar.set_postfix(focal_loss=f"{recent:.3f}", refresh=False)
    return torch.stack(losses).tolist()


def report(model: Detector, losses: list[float], test_scenes: int, output: Path) -> None:
    scenes = make_scenes("test", test_scenes)
    detections = detect(model, scenes)
    precision = average_precision(scenes, detections)
    print(f"On {len(scenes)} held-out scenes: AP {precision.ap:.1f}, AP50 {precision.ap50:.1f}")
    shown = slice(_SCENES_IN_PICTURE)
    save_picture(scenes[shown], detections[shown], output / "detections.jpg")
    torch.save(model.state_dict(), output / "weights.pt")
    (output / "losses.txt").write_text("".join(f"{loss}\n" for loss in losses))
    print(f"Wrote detections.jpg, weights.pt and losses.txt to {output}")


def main() -> None:
    arguments = parse_arguments()
    arguments.output.mkdir(parents=True, exist_ok=True)  # fail now, and not after training
    if arguments.device == "cuda":
        torch.cuda.set_device(local_rank())
    if dist.is_torchelastic_launched():
        dist.init_process_group("nccl" if arguments.device == "cuda" else "gloo")
    is_first_process = not dist.is_initialized() or dist.get_rank() == 0

    torch.manual_seed(arguments.seed)
    model = Detector().to(arguments.device)
    losses = fit(model, arguments, show_progress=is_first_process)
    if dist.is_initialized():
        dist.destroy_process_group()
    if is_first_process:
        report(model, losses, arguments.test_scenes, arguments.output)


if __name__ == "__main__":
    main()
