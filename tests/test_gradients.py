"""Autograd: gradcheck, the single pass and its fallbacks, and what goes to the reference."""

import math

import pytest
import torch
from bounds import DTYPES, check
from harness import REFERENCE
from problems import LOSSES, logits, problem
from torch.autograd import forward_ad, gradcheck, gradgradcheck

from focal_cuda.kernels.job import BACKWARD, FORWARD, SETTLE

dense, with_labels = LOSSES["dense"], LOSSES["labels"]


def as_function_of_logits(backend, name, **extra):
    function, (inputs, *others), options = problem(name, (3, 2), torch.float64, special=0.8)
    return lambda x: backend.call(function, x, *others, **options, **extra), [backend.leaf(inputs)]


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("reduction", ["sum", "mean", "none"])
@pytest.mark.parametrize("exponent", [2, 0.5])
def test_gradcheck(backend, name, reduction, exponent):
    option = {"quality": "beta", "gaussian": "alpha"}.get(name, "gamma")
    options = {option: exponent, "reduction": reduction, "normalizer": 3}
    assert gradcheck(*as_function_of_logits(backend, name, **options), check_batched_grad=True)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_double_backward(backend, name, reduction):
    function, inputs = as_function_of_logits(backend, name, reduction=reduction, normalizer=3)
    assert gradgradcheck(function, inputs)
    upstream = torch.ones_like(function(*inputs))
    once, again = (
        torch.autograd.grad(function(*inputs), inputs, upstream, create_graph=c)
        for c in (False, True)
    )
    torch.testing.assert_close(once, again, rtol=1e-10, atol=0)


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize(
    "hint", [0, math.inf, math.nan, -1, 1e-30, 1e30, 2.0**-24, 3.0, 1000.0, None]
)
@pytest.mark.parametrize("as_tensor", [False, True])
def test_the_hint_never_changes_the_meaning(kernel, dtype, hint, as_tensor):
    function, tensors, options = problem("labels", (30, 37), dtype)
    hint = torch.tensor(hint) if as_tensor and hint is not None else hint
    check(kernel, function, *tensors, grad_scale=hint, upstream=1000.0, normalizer=2000, **options)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("dtype", [torch.float16, torch.float32, torch.float64])
@pytest.mark.parametrize("upstream", [1.0, 0.3, 1e-9])
def test_a_second_backward_gives_the_same_bits_in_a_new_buffer(kernel, name, dtype, upstream):
    function, (inputs, *others), options = problem(name, (31, 37), dtype)
    x, weight = kernel.leaf(inputs), torch.rand(others[0].shape)
    loss = kernel.call(
        function, x, *others, reduction="sum", weight=weight, normalizer=7, **options
    )
    (first,) = torch.autograd.grad(loss * upstream, x, retain_graph=True)
    expected = first.clone()
    first.fill_(5)
    (second,) = torch.autograd.grad(loss * upstream, x)
    assert torch.equal(second, expected) and (first == 5).all()
    # A CPU upstream that is the expected one is recognised without a launch.
    assert [stage for stage in kernel.stages if stage != SETTLE] == [FORWARD, BACKWARD]


@pytest.mark.parametrize("dtype", DTYPES)
@pytest.mark.parametrize("hint", [1.0, 0.1, torch.tensor(1024.0)])
def test_an_expected_upstream_costs_no_second_pass(kernel, dtype, hint):
    function, (inputs, labels), options = problem("labels", (30, 37), dtype)
    expected = kernel.run(function, inputs, labels, upstream=hint, grad_scale=hint, **options)[1]
    x = kernel.leaf(inputs)
    loss = kernel.call(function, x, labels, grad_scale=hint, **options)
    x.data.fill_(math.nan)  # unseen by autograd: a second pass would read it
    (loss * hint).backward()
    assert torch.equal(x.grad.cpu(), expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.float32])
@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_scales_may_change_in_place_before_backward(backend, dtype, reduction):
    inputs, targets = logits(50, dtype), torch.rand(50).round()
    normalizer, hint = backend.put(torch.tensor(4.0)), backend.put(torch.tensor(8.0))
    options = {"reduction": reduction, "normalizer": normalizer, "grad_scale": hint}
    expected = backend.run(dense, inputs, targets, upstream=16.0, **options)[1]
    x = backend.leaf(inputs)
    loss = backend.call(dense, x, targets, **options)
    normalizer.fill_(99), hint.fill_(16)
    (loss * 16).sum().backward()
    torch.testing.assert_close(x.grad.cpu(), expected, rtol=0, atol=0)


def test_gradients_for_everything_else():
    x, t, w = logits((3, 4), torch.float64), torch.rand(3, 4).double(), torch.rand(3, 1).double()
    w[0] = 0
    tensors = [x, t, w, *torch.tensor([0.3, 1.5, 7.0], dtype=torch.float64)]
    tensors = [each.clone().requires_grad_() for each in tensors]
    assert gradcheck(lambda x, t, w, a, g, n: dense(x, t, a, g, weight=w, normalizer=n), tensors)
    labels, class_weight = torch.tensor([0, 4, 2]), torch.tensor([0, 1, 2, 0.5]).double()
    assert gradcheck(
        lambda c: with_labels(x, labels, class_weight=c), class_weight.requires_grad_()
    )


@pytest.mark.parametrize("name", ["quality", "varifocal"])
def test_scores_are_never_differentiated(backend, name):
    function, (inputs, labels, scores), options = problem(name, (5, 3))
    scores = backend.leaf(scores)
    backend.call(function, backend.leaf(inputs), labels, scores, **options).backward()
    assert scores.grad is None


@pytest.mark.parametrize("name", LOSSES)
def test_function_transforms(name):
    function, tensors, options = problem(name, (4, 5, 3), torch.float64)
    x, tangent = tensors[0], torch.randn(4, 5, 3, dtype=torch.float64)

    def total(x, *others):
        return function(x, *(others or tensors[1:]), reduction="sum", **options)

    loss, gradient = REFERENCE.run(function, *tensors, reduction="sum", **options)
    torch.testing.assert_close(torch.func.grad(total)(x), gradient)
    torch.testing.assert_close(torch.vmap(total)(*tensors).sum(), loss)
    torch.testing.assert_close(torch.vmap(torch.func.grad(total))(*tensors), gradient)
    torch.testing.assert_close(
        torch.func.jvp(total, (x,), (tangent,))[1], (gradient * tangent).sum()
    )
    with forward_ad.dual_level():
        slope = forward_ad.unpack_dual(total(forward_ad.make_dual(x, tangent))).tangent
    torch.testing.assert_close(slope, (gradient * tangent).sum())

    leaf = x.clone().requires_grad_()
    outside = total(leaf)
    scales = torch.tensor([1.0, 2.0], dtype=torch.float64)
    batched = torch.vmap(lambda scale: torch.autograd.grad(outside, leaf, scale)[0])(scales)
    torch.testing.assert_close(batched, torch.stack([gradient, 2 * gradient]))
