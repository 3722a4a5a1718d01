"""Bad input gets an error that names the cause."""

import io
import math
import subprocess
import sys

import pytest
import torch
from problems import LOSSES

dense, with_labels = LOSSES["dense"], LOSSES["labels"]
X, LABELS = torch.zeros(4, 3), torch.zeros(4, dtype=torch.int64)

SHARED = [
    ({"inputs": [0.0]}, TypeError, "inputs must be a tensor"),
    ({"inputs": X.long()}, TypeError, "inputs must have float16.*int64"),
    ({"inputs": X.to_sparse()}, TypeError, "inputs must be an ordinary"),
    ({"reduction": "avg"}, ValueError, "reduction must be.*'avg'"),
    ({"weight": torch.ones(5)}, ValueError, r"weight must broadcast.*\[5\]"),
    ({"weight": torch.ones(2, 1, 1)}, ValueError, "weight must broadcast"),
    ({"weight": torch.ones(1).long()}, TypeError, "weight must have a float or bool"),
    ({"weight": 2.0}, TypeError, "weight must be a tensor"),
    ({"weight": torch.ones(1, device="meta")}, ValueError, "weight is on meta"),
    ({"normalizer": 0}, ValueError, "normalizer must not be 0"),
    ({"normalizer": "mean"}, TypeError, "normalizer must be a number"),
    ({"normalizer": torch.ones(2)}, ValueError, "normalizer must have one element"),
    ({"normalizer": torch.tensor(1j)}, TypeError, "normalizer must have"),
    ({"grad_scale": torch.ones(2)}, ValueError, "grad_scale must have one element"),
    ({"backend": "gpu"}, ValueError, "backend must be None or one of"),
    ({"backend": "cuda"}, ValueError, "backend 'cuda' needs cuda tensors"),
    (
        {"backend": "cpu", "weight": torch.ones(1, requires_grad=True)},
        ValueError,
        "anything but the logits",
    ),
]
FOCAL = [
    *[
        ({"alpha": alpha}, ValueError, r"alpha must be in \[0, 1\], or -1")
        for alpha in (1.5, -0.5, math.nan, torch.tensor(2.0))
    ],
    *[
        ({"gamma": gamma}, ValueError, "gamma must be finite and at least 0")
        for gamma in (-1, math.nan, math.inf)
    ],
    ({"gamma": None}, TypeError, "gamma must be a number"),
    ({"gamma": torch.ones(2, 4, 3)}, ValueError, "gamma.*must broadcast"),
    ({"gamma": torch.tensor(2.0), "backend": "cpu"}, ValueError, "a tensor for alpha"),
]
LABELLED = [
    ({"labels": LABELS.float()}, TypeError, "labels must have an integer dtype"),
    ({"labels": LABELS.bool()}, TypeError, "labels must have an integer dtype"),
    ({"labels": LABELS[:, None]}, ValueError, r"labels must have.*\[4\], got \[4, 1\]"),
    ({"class_dim": 2}, ValueError, "class_dim must be an axis"),
    ({"class_dim": 1.0}, TypeError, "class_dim must be an int"),
    ({"background_index": 0}, ValueError, "background_index must not be a class"),
    ({"ignore_index": 2}, ValueError, "ignore_index must not be a class"),
    ({"ignore_index": 3}, ValueError, "ignore_index must differ"),
    ({"ignore_index": 2**63}, ValueError, "ignore_index must fit"),
    ({"inputs": X[:, :1]}, ValueError, "background_index must be given"),
    ({"class_weight": torch.ones(4)}, ValueError, r"class_weight must have.*\[3\], got \[4\]"),
]
SCORED = [
    ({"scores": None}, TypeError, "scores must be a tensor"),
    ({"scores": X}, ValueError, "scores must have the shape of labels"),
]
VALID = {
    "dense": {"targets": X},
    "labels": {"labels": LABELS},
    "quality": {"labels": LABELS, "scores": X[:, 0]},
    "varifocal": {"labels": LABELS, "scores": X[:, 0]},
    "gaussian": {"heatmap": X},
}
CASES = {
    "dense": [
        *FOCAL,
        ({"targets": X[:, :1]}, ValueError, r"targets must have.*\[4, 3\], got \[4, 1\]"),
        ({"targets": X.cfloat()}, TypeError, "targets must have"),
    ],
    "labels": [
        *FOCAL,
        *LABELLED,
        ({"label_smoothing": 1.5}, ValueError, "label_smoothing must be in"),
    ],
    "quality": [*LABELLED, *SCORED, ({"beta": -1}, ValueError, "beta must be")],
    "varifocal": [*LABELLED, *SCORED, ({"alpha": -1}, ValueError, "alpha must be")],
    "gaussian": [
        ({"heatmap": X[0]}, ValueError, "heatmap must have"),
        ({"beta": -1}, ValueError, "beta must be"),
    ],
}


@pytest.mark.parametrize(
    ("name", "changes", "error", "message"),
    [(name, *case) for name in CASES for case in SHARED + CASES[name]],
)
def test_bad_arguments(name, changes, error, message):
    with pytest.raises(error, match=message):
        LOSSES[name](**{"inputs": X, **VALID[name], **changes})


def assert_rejected(backend, on_host, on_device, function, *tensors, **options):
    if backend.device == "cuda":  # the assertion ends the process's use of the GPU
        program = (
            "import io, sys, torch\n"
            "stream = io.BytesIO(sys.stdin.buffer.read())\n"
            "f, a, k = torch.load(stream, 'cuda', weights_only=False)\n"
            "f(*a, **k).item()"
        )
        payload = io.BytesIO()
        torch.save((function, tensors, {**options, "backend": backend.name}), payload)
        done = subprocess.run(
            [sys.executable, "-c", program], input=payload.getvalue(), capture_output=True
        )
        assert done.returncode != 0 and on_device in (done.stdout + done.stderr).decode()
        backend.stages.append("in a child process")
    elif backend.name == "triton-interpreted":  # which ignores assertions
        assert backend.call(function, *tensors, **options).isnan()
    elif "emulated" in backend.name:
        with pytest.raises(RuntimeError, match=on_device):
            backend.call(function, *tensors, **options)
    else:
        with pytest.raises(ValueError, match=on_host):
            backend.call(function, *tensors, **options)


@pytest.mark.parametrize(
    ("label", "class_dim", "classes"),
    [(-1, 1, 2), (-1, 0, 2), (2**32 + 1, 1, 91), (2**32 + 91, 0, 91), (92, 1, 91)],
)
def test_a_bad_label_is_never_background(backend, label, class_dim, classes):
    inputs, labels = (
        torch.zeros(1500, classes).movedim(1, class_dim).contiguous(),
        torch.full((1500,), classes),
    )
    labels[700] = label
    message = f"holds {label}.*background_index={label}.*ignore_index={label}.*weight="
    assert_rejected(
        backend, message, "a label is no class", with_labels, inputs, labels, class_dim=class_dim
    )


def test_an_unsigned_label_is_not_mistaken_for_a_negative_one():
    labels = torch.tensor([2**64 - 1], dtype=torch.uint64)
    for backend in ("cpu", "reference"):
        with pytest.raises(ValueError, match="neither a class"):
            with_labels(X[:1], labels, ignore_index=-1, backend=backend)


@pytest.mark.parametrize(
    ("name", "value"),
    [("dense", 255), ("dense", -0.02), ("gaussian", 1.02), ("quality", 1.02), ("varifocal", -1)],
)
def test_a_target_or_score_out_of_range(backend, name, value):
    inputs = torch.zeros(500, 3)
    values = torch.zeros(inputs.shape if name in ("dense", "gaussian") else 500)
    values[400] = value
    tensors = [values] if values.dim() == 2 else [torch.ones(500, dtype=torch.int64), values]
    message = rf"must lie in \[0, 1\].*found {value}"
    assert_rejected(backend, message, "is outside", LOSSES[name], inputs, *tensors, reduction="sum")


@pytest.mark.parametrize("name", ["dense", "gaussian", "quality", "varifocal"])
def test_a_slight_overshoot_is_clamped(backend, name):
    inputs, values = torch.randn(4, 4), torch.tensor([-0.009, 1.009, -0.0, 0.5])
    tensors = [values.expand(4, 4)] if name in ("dense", "gaussian") else [LABELS, values]
    clamped = backend.run(LOSSES[name], inputs, *tensors[:-1], tensors[-1].clamp(0, 1))
    assert all(map(torch.equal, backend.run(LOSSES[name], inputs, *tensors), clamped))


@pytest.mark.parametrize("name", ["quality", "varifocal"])
def test_scores_are_read_at_positives_only(backend, name):
    inputs, labels = torch.randn(3, 20), torch.tensor([1, 20, -1])
    results = [
        backend.run(LOSSES[name], inputs, labels, torch.tensor([0.5, junk, junk]), ignore_index=-1)
        for junk in (0.0, -1.0, math.nan)
    ]
    assert all(all(map(torch.equal, results[0], other)) for other in results[1:])
