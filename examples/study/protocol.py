"""What the study compares, and the budget and tuning that every arm gets."""

from dataclasses import dataclass, replace

import torch
from detector.losses import ClassLoss, FocalLoss

from study.sampling import (
    CROSS_ENTROPY,
    SampledCrossEntropy,
    hardest_of_any_kind,
    hardest_one_to_three,
    random_one_to_three,
)


@dataclass(frozen=True)
class Protocol:
    """Tune on validation scenes with one seed, then score on test scenes with fresh seeds.

    Tuning tries each box weight at the first learning rate, then each learning rate at the best
    box weight, and keeps the best AP. The box weight is tuned because the class losses differ
    in size, and share a backbone with the box loss.
    """

    steps: int = 800
    train_scenes: int = 2000
    validation_scenes: int = 200
    test_scenes: int = 500
    box_weights: tuple[float, ...] = (0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
    learning_rates: tuple[float, ...] = (0.01, 0.003, 0.03)
    tuning_seed: int = 0
    seeds: tuple[int, ...] = (1, 2, 3)


@dataclass(frozen=True)
class Arm:
    name: str
    class_loss: ClassLoss
    prior: float = 0.01
    label_noise: float = 0.0
    logit_dtype: torch.dtype = torch.float32
    tuned_as: "Arm | None" = None  # for an arm that is another arm, computed differently


BALANCED = Arm("Balanced cross entropy: gamma 0, alpha 0.75", FocalLoss(alpha=0.75, gamma=0))
FOCAL = Arm("Focal: gamma 2, alpha 0.25", FocalLoss(alpha=0.25, gamma=2))

CURES = (
    Arm("Cross entropy, no prior", CROSS_ENTROPY, prior=0.5),  # a bias of 0
    Arm("Cross entropy", CROSS_ENTROPY),
    BALANCED,
    Arm("Random sampling, 1:3", SampledCrossEntropy(random_one_to_three)),
    Arm("Hard example mining, 1:3", SampledCrossEntropy(hardest_one_to_three)),
    Arm("Hard example mining, no ratio", SampledCrossEntropy(hardest_of_any_kind)),
    # Each gamma has the alpha that the paper found best for it.
    Arm("Focal: gamma 0.5, alpha 0.5", FocalLoss(alpha=0.5, gamma=0.5)),
    Arm("Focal: gamma 1, alpha 0.25", FocalLoss(alpha=0.25, gamma=1)),
    FOCAL,
    Arm("Focal: gamma 5, alpha 0.25", FocalLoss(alpha=0.25, gamma=5)),
    # This one differs from BALANCED in gamma alone, and from FOCAL in alpha alone.
    Arm("Focal: gamma 2, alpha 0.75", FocalLoss(alpha=0.75, gamma=2)),
)
NOISY = tuple(
    replace(arm, name=f"{arm.name}, 10% bad labels", label_noise=0.1) for arm in (BALANCED, FOCAL)
)
_REFERENCE = FocalLoss(alpha=0.25, gamma=2, backend="reference")
IMPLEMENTATIONS = (
    Arm("Reference, fp32 logits", _REFERENCE, tuned_as=FOCAL),
    Arm("Fused, bf16 logits", FOCAL.class_loss, logit_dtype=torch.bfloat16, tuned_as=FOCAL),
    Arm("Reference, bf16 logits", _REFERENCE, logit_dtype=torch.bfloat16, tuned_as=FOCAL),
)
ARMS = CURES + NOISY + IMPLEMENTATIONS
