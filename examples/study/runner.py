"""Carries out the protocol, training only the runs that the log lacks."""

from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path

import torch
from detector.anchors import make_training_set
from detector.evaluation import AveragePrecision, average_precision
from detector.inference import detect
from detector.model import Detector
from detector.scenes import Split, make_scenes
from detector.training import Settings, train
from torch import Tensor
from torch.utils.data import TensorDataset

from study.label_noise import corrupt_labels
from study.protocol import Arm, Protocol
from study.results import Run, append_result, read_results


class Study:
    def __init__(self, protocol: Protocol, log: Path) -> None:
        self._protocol = protocol
        self._log = log
        self._results = read_results(log) if log.exists() else {}

    def tune(self, arm: Arm) -> Settings:
        """Return the settings with the best AP on the validation scenes."""
        protocol, tuned = self._protocol, arm.tuned_as or arm

        def best(candidates: Iterable[Settings]) -> Settings:
            return max(candidates, key=lambda each: self._score(tuned, "validation", each).ap)

        start = Settings(protocol.steps, protocol.learning_rates[0], seed=protocol.tuning_seed)
        weighted = best(replace(start, box_weight=weight) for weight in protocol.box_weights)
        return best(replace(weighted, learning_rate=rate) for rate in protocol.learning_rates)

    def test(self, arm: Arm) -> list[AveragePrecision]:
        """Return the tuned arm's score on the test scenes, for each seed."""
        tuned = self.tune(arm)
        return [self._score(arm, "test", replace(tuned, seed=s)) for s in self._protocol.seeds]

    def _score(self, arm: Arm, split: Split, settings: Settings) -> AveragePrecision:
        run = Run(arm.name, split, settings)
        if run not in self._results:
            protocol = self._protocol
            count = protocol.test_scenes if split == "test" else protocol.validation_scenes
            scenes = _scenes(split, count)
            model = _train_arm(arm, _training_set(protocol.train_scenes, arm.label_noise), settings)
            self._results[run] = average_precision(scenes, detect(model, scenes))
            append_result(self._log, run, self._results[run])
        return self._results[run]


def _train_arm(arm: Arm, training_set: TensorDataset, settings: Settings) -> Detector:
    def class_loss(logits: Tensor, labels: Tensor) -> Tensor:
        return arm.class_loss(logits.to(arm.logit_dtype), labels)

    torch.manual_seed(settings.seed)
    model = Detector(arm.prior)
    for _ in train(model, training_set, class_loss, settings):
        pass
    return model


@cache
def _training_set(count: int, label_noise: float) -> TensorDataset:
    return make_training_set(corrupt_labels(_scenes("train", count), label_noise))


_scenes = cache(make_scenes)
