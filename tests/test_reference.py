"""The reference, which every kernel is compared with, against the definitions in mpmath."""

import mpmath as mp
import pytest
import torch
from bounds import assert_within
from harness import REFERENCE
from problems import LOSSES

LOGITS = [-300, -110.5, -45, -17, -4.6, -1, -1e-3, 0, 1e-9, 0.7, 3, 20, 37.5, 110, 300]
EXPONENTS = [0, 0.5, 1, 2, 5]
UNIT = [0, 2**-20, 0.25, 0.875, 1]


def p(x):
    return 1 / (1 + mp.exp(-x))


def entropy(x, t):
    return t * mp.log1p(mp.exp(-x)) + (1 - t) * mp.log1p(mp.exp(x))


def compare(name, definition, *columns, **options):
    """Evaluates one logit per anchor, with the same label, target or score for all."""
    inputs = torch.tensor(LOGITS, dtype=torch.float64)[:, None]
    dense = name in ("dense", "gaussian")
    tensors = [torch.tensor(c).expand(inputs.shape if dense else len(LOGITS)) for c in columns]
    if not dense:
        options["background_index"] = -1
    actual = REFERENCE.run(LOSSES[name], inputs, *tensors, reduction="none", **options)
    with mp.workdps(200):
        points = [mp.mpf(x) for x in LOGITS]
        losses = [definition(x, x) for x in points]
        slopes = [mp.diff(lambda z, x=x: definition(z, x), x) for x in points]
    for result, exact in zip(actual, (losses, slopes), strict=True):
        assert_within(result[:, 0], torch.tensor([float(v) for v in exact], dtype=torch.float64))


@pytest.mark.parametrize("alpha", [0.25, -1])
@pytest.mark.parametrize("gamma", EXPONENTS)
@pytest.mark.parametrize("t", UNIT)
def test_dense(t, gamma, alpha):
    a = 1 if alpha < 0 else alpha * t + (1 - alpha) * (1 - t)

    def definition(x, _):
        return a * (t * p(-x) + (1 - t) * p(x)) ** gamma * entropy(x, t)

    compare("dense", definition, t, alpha=alpha, gamma=gamma)


@pytest.mark.parametrize("smoothing", [0, 0.125])
@pytest.mark.parametrize("gamma", EXPONENTS)
def test_labels(gamma, smoothing):
    options = {"gamma": gamma, "label_smoothing": smoothing}
    half = smoothing / 2
    compare("labels", lambda x, _: 0.25 * p(-x) ** gamma * entropy(x, 1 - half), 0, **options)
    compare("labels", lambda x, _: 0.75 * p(x) ** gamma * entropy(x, half), -1, **options)


@pytest.mark.parametrize("beta", EXPONENTS)
@pytest.mark.parametrize("q", UNIT)
def test_quality(q, beta):
    compare("quality", lambda x, _: abs(q - p(x)) ** beta * entropy(x, q), 0, q, beta=beta)
    compare("quality", lambda x, _: p(x) ** beta * entropy(x, 0), -1, q, beta=beta)


@pytest.mark.parametrize("detach", [False, True])
@pytest.mark.parametrize("gamma", EXPONENTS)
@pytest.mark.parametrize("q", UNIT)
def test_varifocal(q, gamma, detach):
    def negative(x, frozen):
        return 0.75 * p(frozen if detach else x) ** gamma * entropy(x, 0)

    options = {"gamma": gamma, "detach_modulator": detach}
    compare("varifocal", lambda x, _: q * entropy(x, q), 0, q, **options)
    compare("varifocal", negative, -1, q, **options)


@pytest.mark.parametrize(("alpha", "beta"), [(2, 4), (0.5, 0.5), (0, 0), (5, 1)])
@pytest.mark.parametrize("h", UNIT)
def test_gaussian(h, alpha, beta):
    def definition(x, _):
        if h == 1:
            return p(-x) ** alpha * entropy(x, 1)
        return mp.mpf(1 - h) ** beta * p(x) ** alpha * entropy(x, 0)

    compare("gaussian", definition, h, alpha=alpha, beta=beta)


def test_weights_ignored_anchors_and_the_mean_as_written_out():
    inputs = torch.randn(2, 3, 4, dtype=torch.float64)
    labels = torch.tensor([[0, 3, -1, 2], [1, 1, 3, -1]])
    weight, class_weight = torch.rand(2, 1).double(), torch.rand(3).double()
    exact = mp.mpf(0)
    for b, k, a in torch.cartesian_prod(*map(torch.arange, inputs.shape)).tolist():
        if labels[b, a] != -1:
            x, factor = inputs[b, k, a].item(), (weight[b, 0] * class_weight[k]).item()
            z, alpha = (-x, 0.25) if labels[b, a] == k else (x, 0.75)
            exact += factor * alpha * p(z) ** 2 * entropy(z, 0)
    options = {"weight": weight, "class_weight": class_weight, "normalizer": 7, "ignore_index": -1}
    actual = REFERENCE.call(
        LOSSES["labels"], inputs, labels, reduction="mean", class_dim=1, **options
    )
    assert actual.item() == pytest.approx(float(exact / 7 / 24), rel=1e-12)
