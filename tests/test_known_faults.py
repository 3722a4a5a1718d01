"""Faults that users have met in other focal and fused losses. The values are from mpmath."""

import math

import pytest
import torch
from bounds import DTYPES, assert_total, assert_within
from problems import DENSE, LOSSES, problem
from torch import float16, float32, float64

dense, with_labels = LOSSES["dense"], LOSSES["labels"]
inf, nan = math.inf, math.nan


def one_logit(backend, path, dtype, x, t, **options):
    inputs = torch.tensor([[x]], dtype=dtype)
    if path == "dense":
        return backend.run(dense, inputs, torch.tensor([[t]]), reduction="sum", **options)
    return backend.run(with_labels, inputs, torch.tensor([t - 1]), background_index=-1, **options)


@pytest.mark.parametrize("path", ["dense", "labels"])
@pytest.mark.parametrize(
    ("dtype", "x", "t", "gamma", "loss", "gradient"),
    [
        pytest.param(float32, -25, 0, 0.5, 3.881666e-17, 5.822499e-17, id="gamma below 1"),
        pytest.param(float32, 25, 1, 0, 3.471986e-12, -3.471986e-12, id="gamma 0"),
        pytest.param(float16, 10, 0, 2, 7.499353, 0.7505788, id="half-precision probability"),
        pytest.param(float32, 20, 0, 2, 15, 0.75, id="clamped log, negative"),
        pytest.param(float32, -120, 1, 2, 30, -0.25, id="clamped log, positive"),
        pytest.param(float32, inf, 0, 2, inf, 0.75, id="inf"),
        pytest.param(float32, 3e38, 0, 2, 2.25e38, 0.75, id="huge"),
        pytest.param(float32, -inf, 0, 2, 0, 0, id="-inf"),
        pytest.param(float32, -3e38, 0, 2, 0, 0, id="-huge"),
        pytest.param(float32, inf, 1, 0, 0, 0, id="inf and right"),
        pytest.param(float64, -45, 0, 0, 2.146889e-20, 2.146889e-20, id="cancelled tail"),
    ],
)
def test_tails(backend, path, dtype, x, t, gamma, loss, gradient):
    actual = one_logit(backend, path, dtype, x, t, gamma=gamma)
    relative = (2e-4, 2**-10) if dtype == float16 else (1e-5, 2e-5)
    for result, exact, bound in zip(actual, (loss, gradient), relative, strict=True):
        assert result.item() == pytest.approx(exact, rel=bound, abs=0)


@pytest.mark.parametrize("path", ["dense", "labels"])
@pytest.mark.parametrize("grad_scale", [1.0, 65536.0, None])
def test_the_gradient_is_rounded_after_the_loss_scale(backend, path, grad_scale):
    options = {"normalizer": 2000, "upstream": 65536.0, "grad_scale": grad_scale}
    _, gradient = one_logit(backend, path, float16, -4, 0, **options)
    assert_within(gradient, torch.tensor([[4.264e-4]], dtype=float64))


def test_a_half_precision_sum_does_not_overflow(backend):
    zeros = torch.zeros(600_000, dtype=float16)
    total = backend.call(dense, zeros, zeros, reduction="sum")
    assert_total(total.cpu(), torch.tensor(77_979.06, dtype=float64), float16)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("reduction", ["none", "sum"])
@pytest.mark.parametrize("padding", [-inf, inf, nan])
@pytest.mark.parametrize(("upstream", "normalizer"), [(1.0, 1), (nan, 1), (1.0, 0)])
def test_what_is_left_out_gives_exactly_zero(
    backend, name, reduction, padding, upstream, normalizer
):
    function, (inputs, targets, *scores), options = problem(name, (6, 20))
    inputs[:3] = padding
    if name in DENSE:
        targets[0], targets[1] = 255, nan
        weight = (torch.arange(6) > 2)[:, None]
    else:
        targets[:3] = torch.tensor([255, 4, options["ignore_index"]])
        weight = torch.tensor([0, 0, nan, 1, 1, 1])
        for score in scores:
            score[:3] = 7
    upstream = torch.full(inputs.shape if reduction == "none" else (), upstream)
    options |= {"weight": weight, "normalizer": torch.tensor(normalizer), "upstream": upstream}
    loss, gradient = backend.run(function, inputs, targets, *scores, reduction=reduction, **options)
    assert not gradient[:3].any()
    assert not loss[:3].any() if reduction == "none" else loss.isfinite() == (normalizer != 0)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("exponent", [2, 0])
@pytest.mark.parametrize("source", ["logit", "target", "weight"])
def test_a_nan_reaches_the_loss_and_the_gradient(backend, name, exponent, source):
    function, tensors, options = problem(name, (2, 3))
    weight = torch.ones_like(tensors[1], dtype=float32)
    if name not in DENSE:
        tensors[1][:] = 0
    spoiled = {"logit": tensors[0], "target": tensors[-(name != "labels")], "weight": weight}[
        source
    ]
    spoiled.view(-1)[0] = nan
    options[{"quality": "beta", "gaussian": "alpha"}.get(name, "gamma")] = exponent
    loss, gradient = backend.run(function, *tensors, reduction="sum", weight=weight, **options)
    assert loss.isnan() and gradient[0, 0].isnan() and gradient[1].isfinite().all()


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize(("shape", "class_dim"), [((0, 80), 1), ((2, 80, 0), 1), ((0, 3, 5), 1)])
@pytest.mark.parametrize("dtype", [float16, float64])
def test_no_anchors(backend, name, shape, class_dim, dtype):
    function, tensors, options = problem(name, shape, dtype, class_dim)
    options["weight"] = torch.ones(1)
    assert backend.run(function, *tensors, reduction="sum", upstream=2.0, **options)[0] == 0
    assert backend.run(function, *tensors, reduction="mean", **options)[0].isnan()
    assert backend.run(function, *tensors, reduction="none", **options)[0].shape == shape


def test_no_classes(backend):
    assert backend.run(with_labels, torch.zeros(4, 0), torch.zeros(4, dtype=torch.int64))[0] == 0


def test_minus_one_is_ignored_only_on_request(backend):
    arguments = torch.zeros(3, 2), torch.tensor([0, 2, -1])
    losses, gradient = backend.run(with_labels, *arguments, reduction="none", ignore_index=-1)
    assert losses[:2].all() and not losses[2].any() and not gradient[2].any()


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("grad_scale", [1.0, 3.0, None])
def test_a_second_backward_is_not_scaled_twice(backend, dtype, grad_scale):
    x = backend.leaf(torch.zeros(1, dtype=dtype))
    loss = 3 * backend.call(dense, x, torch.zeros(1), reduction="sum", grad_scale=grad_scale)
    first, second = (torch.autograd.grad(loss, x, retain_graph=True)[0] for _ in range(2))
    assert (
        first.item()
        == second.item()
        == pytest.approx(0.671145, rel=max(2e-5, torch.finfo(dtype).eps))
    )


def test_every_upstream_element_is_used(backend):
    _, gradient = backend.run(dense, torch.zeros(3), torch.zeros(3), upstream=[0.0, 1.0, 2.0])
    assert gradient.tolist() == pytest.approx([0, 0.223715, 0.447430], rel=2e-5, abs=0)
