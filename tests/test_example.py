"""The example detector and the study, in short form."""

# ruff: noqa: E402  (the imports follow the check for the extra)

import socket
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import pytest
import torch

for requirement in ("faster_coco_eval", "matplotlib", "mlxtend", "skimage", "torchvision", "tqdm"):
    pytest.importorskip(requirement, reason="needs the `examples` extra")

ROOT = Path(__file__).parents[1]
sys.path.insert(0, str(ROOT / "examples"))

import draw_figures
import train_detector
from detector import anchors
from detector.evaluation import average_precision
from detector.inference import Detections
from detector.losses import FocalLoss
from detector.model import Detector
from detector.scenes import PHOTOGRAPHS, Scene, load_digits, make_scenes
from detector.training import Settings, train
from study import runner, sampling
from study.label_noise import corrupt_labels
from study.protocol import ARMS, FOCAL, IMPLEMENTATIONS, Protocol
from study.results import PUBLISHED_RESULTS, read_results
from study.table import results_table
from torchvision.ops import box_iou


@pytest.fixture(scope="module")
def scenes():
    return make_scenes("train", 200)


@pytest.fixture(scope="module")
def training_set(scenes):
    return anchors.make_training_set(scenes)


def loss_curve(training_set, backend, steps):
    torch.manual_seed(0)
    losses = train(Detector(), training_set, FocalLoss(backend=backend), Settings(steps))
    return torch.stack(list(losses))


def forbid_training(monkeypatch):
    monkeypatch.setattr(runner, "train", lambda *_: pytest.fail("a run is missing from the log"))


def test_loss_falls_and_fused_follows_the_reference(training_set):
    fused, reference = (loss_curve(training_set, name, steps=120) for name in ("cpu", "reference"))
    assert fused[-20:].mean() < 0.6 * fused[:5].mean()
    # Training amplifies rounding, so single steps agree at first and averages agree throughout.
    torch.testing.assert_close(fused[:5], reference[:5], rtol=1e-3, atol=0)
    fused_means, reference_means = (curve.view(-1, 20).mean(dim=1) for curve in (fused, reference))
    torch.testing.assert_close(fused_means, reference_means, rtol=0.03, atol=0)


def test_two_processes_train_under_torchrun(tmp_path, monkeypatch):
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo0" if sys.platform == "darwin" else "lo")
    torchrun = (
        f"-m torch.distributed.run --nproc-per-node=2 --master-addr=127.0.0.1 --master-port={port}"
    )
    options = "--device=cpu --steps=40 --train-scenes=40 --test-scenes=4 --output=."
    finished = subprocess.run(
        [sys.executable, *torchrun.split(), train_detector.__file__, *options.split()],
        cwd=tmp_path,
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
    )
    assert finished.returncode == 0, finished.stderr
    assert finished.stdout.count("AP50") == 1
    losses = [float(line) for line in (tmp_path / "losses.txt").read_text().splitlines()]
    assert len(losses) == 40
    assert sum(losses[-5:]) < 0.8 * sum(losses[:5])
    assert (tmp_path / "detections.jpg").read_bytes().startswith(b"\xff\xd8")
    Detector().load_state_dict(torch.load(tmp_path / "weights.pt"))


@pytest.mark.parametrize("option", ["--steps=0", "--test-scenes=-1", "--box-weight=nan"])
def test_bad_option_is_named(option, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["train_detector.py", option])
    with pytest.raises(SystemExit):
        train_detector.parse_arguments()
    assert option.split("=")[0] in capsys.readouterr().err.splitlines()[-1]


def test_splits_share_nothing_and_hold_every_class():
    digits = [load_digits(split) for split in PHOTOGRAPHS]
    assert all({digit for _, digit in split} == set(range(10)) for split in digits)
    inks = [ink.tobytes() for split in digits for ink, _ in split]
    photographs = [name for names in PHOTOGRAPHS.values() for name in names]
    assert len(set(inks)) == len(inks)
    assert len(set(photographs)) == len(photographs)


def test_each_object_has_one_positive_among_a_thousand_negatives(scenes, training_set):
    labels = training_set.tensors[1]
    positives = anchors.is_positive(labels).sum(dim=1)
    assert positives.tolist() == [len(scene.boxes) for scene in scenes]
    assert (labels == anchors.BACKGROUND).sum() >= 1000 * positives.sum()


def test_scene_without_objects_is_all_background(scenes):
    empty = Scene(scenes[0].image, scenes[0].boxes[:0], scenes[0].classes[:0])
    training_set = anchors.make_training_set([empty])
    assert (training_set.tensors[1] == anchors.BACKGROUND).all()
    assert loss_curve(training_set, None, steps=2).isfinite().all()


def test_decoding_undoes_encoding(scenes):
    boxes = scenes[0].boxes
    grid = anchors.make_anchors()[: len(boxes)]
    torch.testing.assert_close(anchors.decode_boxes(anchors.encode_boxes(boxes, grid), grid), boxes)


@pytest.mark.parametrize(("class_shift", "expected"), [(0, 100), (1, 0)])
def test_average_precision_of_true_boxes(scenes, class_shift, expected):
    detections = [
        Detections(scene.boxes, (scene.classes + class_shift) % 10, torch.ones(len(scene.boxes)))
        for scene in scenes[:20]
    ]
    assert average_precision(scenes[:20], detections) == pytest.approx((expected, expected))


@pytest.mark.parametrize("sampler", [sampling.random_one_to_three, sampling.hardest_one_to_three])
def test_one_to_three_samplers_keep_the_ratio(training_set, sampler):
    labels = training_set.tensors[1][0]
    logits = torch.randn(len(labels), 10, generator=torch.Generator().manual_seed(0))
    chosen = labels[sampler(logits, labels).unique()]
    positives = anchors.is_positive(labels).sum()
    assert anchors.is_positive(chosen).sum() == positives
    assert (chosen == anchors.BACKGROUND).sum() == 3 * positives
    assert len(chosen) == 4 * positives


def test_mining_takes_the_hardest_and_suppresses_their_neighbours(training_set):
    labels = training_set.tensors[1][0]
    logits = torch.randn(len(labels), 10, generator=torch.Generator().manual_seed(0))
    hardest, neighbour = (labels == anchors.BACKGROUND).nonzero()[:2, 0]
    logits[hardest], logits[neighbour] = 9, 8
    logits[labels == anchors.IGNORE] = 20
    grid = anchors.make_anchors()
    assert box_iou(grid[hardest, None], grid[neighbour, None]) > 0.5
    chosen = sampling.hardest_of_any_kind(logits, labels)
    assert chosen[0] == hardest
    assert neighbour not in chosen
    assert (labels[chosen] != anchors.IGNORE).all()
    assert len(chosen) == 4 * anchors.is_positive(labels).sum()


def test_label_noise_is_half_missing_and_half_wrong(scenes):
    def objects(some_scenes):
        return {
            (index, *box): digit
            for index, scene in enumerate(some_scenes)
            for box, digit in zip(scene.boxes.tolist(), scene.classes.tolist(), strict=True)
        }

    clean, noisy = objects(scenes), objects(corrupt_labels(scenes, 0.1))
    wrong = sum(clean[key] != digit for key, digit in noisy.items())
    assert wrong / len(clean) == pytest.approx(0.05, abs=0.015)
    assert 1 - len(noisy) / len(clean) == pytest.approx(0.05, abs=0.015)
    assert objects(corrupt_labels(scenes, 0)) == clean


def test_cumulative_share_starts_from_the_hardest():
    items, loss = draw_figures.cumulative_share(torch.tensor([1.0, 5.0, 0.0, 2.0]))
    assert items.tolist() == [0.25, 0.5, 0.75, 1]
    assert loss.tolist() == [5 / 8, 7 / 8, 1, 1]


def test_study_tunes_on_validation_scenes_and_resumes(tmp_path, monkeypatch):
    protocol = replace(
        Protocol(steps=2, train_scenes=8, validation_scenes=2, test_scenes=2),
        box_weights=(1.0, 2.0),
        learning_rates=(0.01, 0.03),
        seeds=(1, 2),
    )
    log, arms = tmp_path / "results.jsonl", [FOCAL, IMPLEMENTATIONS[-1]]
    table = results_table(runner.Study(protocol, log), arms)
    runs = [(run.scored_on, run.settings.seed) for run in read_results(log)]
    assert runs == [("validation", 0)] * 3 + [("test", 1), ("test", 2)] * 2
    forbid_training(monkeypatch)
    assert results_table(runner.Study(protocol, log), arms) == table


def test_docs_show_the_published_results(monkeypatch):
    forbid_training(monkeypatch)
    table = results_table(runner.Study(Protocol(), PUBLISHED_RESULTS), ARMS)
    assert table in (ROOT / "docs/choosing-alpha-and-gamma.md").read_text(encoding="utf-8")
