"""torch.compile, export, make_fx, and tensors without data."""

import io

import pytest
import torch
from problems import INDICES, LOSSES, labels, logits, problem
from torch._dynamo.testing import CompileCounterWithBackend
from torch._subclasses.fake_tensor import FakeTensorMode
from torch.fx.experimental.proxy_tensor import make_fx
from torch.utils._python_dispatch import TorchDispatchMode

import focal_cuda
from focal_cuda.benchmarking import training_step

with_labels = LOSSES["labels"]
pytestmark = pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])


@pytest.fixture(autouse=True)
def fresh_compiler():
    torch.compiler.reset()


def on(device, name, shape, **kwargs):
    function, tensors, options = problem(name, shape, **kwargs)
    return function, [each.to(device) for each in tensors], options


def assert_same_step(traced, eager, x, *others):
    actual, expected = (training_step(lambda x, f=f: f(x, *others), x) for f in (traced, eager))
    torch.testing.assert_close(actual, expected, rtol=1e-5, atol=0)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("reduction", ["mean", "none"])
def test_inductor_compiles_one_graph(device, name, reduction):
    function, (x, *others), options = on(device, name, (2, 5, 3, 4), class_dim=1)
    weight = torch.rand(4, device=device)

    def loss(x, *others):
        return (
            3
            * function(
                2 * x, *others, reduction=reduction, weight=weight, normalizer=7, **options
            ).sum()
        )

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(loss, fullgraph=True, backend=counter)
    assert_same_step(compiled, loss, x.contiguous(memory_format=torch.channels_last), *others)
    assert "focal_cuda.forward" in counter.graphs[0].code


@pytest.mark.parametrize("memory_format", [torch.contiguous_format, torch.channels_last])
@pytest.mark.parametrize("number", [int, float, torch.tensor])
def test_no_recompile_per_image_size_or_normalizer(device, memory_format, number):
    criterion = focal_cuda.SigmoidFocalLossWithLabels(class_dim=1, **INDICES)

    def loss(x, anchors, positives):
        return criterion(x, anchors, normalizer=positives)

    counter = CompileCounterWithBackend("inductor")
    compiled = torch.compile(loss, fullgraph=True, dynamic=True, backend=counter)
    frames = []
    for height, width, positives in ((7, 9, 3), (13, 10, 8), (20, 31, 17), (11, 6, 40)):
        x = logits((2, 5, height, width)).to(device, memory_format=memory_format)
        assert_same_step(
            compiled, loss, x, labels((2, height, width), 5).to(device), number(positives)
        )
        frames.append(counter.frame_count)
    assert frames[0] == frames[-1]


def test_a_size_that_depends_on_data(device):
    def loss(x, targets, rows):
        kept = targets[rows]
        return LOSSES["dense"](x[rows], kept, reduction="mean", weight=kept[:, :1])

    tensors = [*on(device, "dense", (9, 4))[1], torch.arange(9, device=device) % 2 == 0]
    assert_same_step(torch.compile(loss, fullgraph=True), loss, *tensors)


@pytest.mark.parametrize("strict", [False, True])
def test_an_exported_program_has_gradients(device, strict):
    module = focal_cuda.SigmoidFocalLossWithLabels(reduction="mean", **INDICES)
    _, tensors, _ = on(device, "labels", (2, 9, 5))
    anchors = torch.export.Dim("anchors")
    program = torch.export.export(
        module, tuple(tensors), dynamic_shapes=(({1: anchors}, {1: anchors}),), strict=strict
    )
    stored = io.BytesIO()
    torch.export.save(program, stored)
    assert "focal_cuda.forward" in program.graph_module.code
    assert_same_step(
        torch.export.load(stored).module(), module, *on(device, "labels", (2, 33, 5))[1]
    )


@pytest.mark.parametrize("mode", ["real", "fake", "symbolic"])
@pytest.mark.parametrize("name", [None, "reference"])
@pytest.mark.parametrize("scale", [1, 3])
def test_make_fx_records_the_whole_step(device, mode, name, scale):
    def loss(x, anchors):
        return scale * with_labels(x, anchors, **INDICES, backend=name)

    def step(x, anchors):
        return training_step(lambda x: loss(x, anchors), x)

    example, fresh = (on(device, "labels", (9, 5))[1] for _ in range(2))
    torch.testing.assert_close(make_fx(step, tracing_mode=mode)(*example)(*fresh), step(*fresh))
    example[0].requires_grad_()
    assert_same_step(make_fx(loss, tracing_mode=mode)(*example), loss, *fresh)


@pytest.mark.parametrize("name", LOSSES)
@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_fake_and_meta_tensors(device, name, reduction):
    function, tensors, options = on(device, name, (4, 5), dtype=torch.float16)

    def describe(x, *others):
        loss = function(x.requires_grad_(), *others, reduction=reduction, **options)
        return [(each.shape, each.dtype) for each in (loss, *torch.autograd.grad(loss.sum(), x))]

    expected = describe(*tensors)
    assert describe(*[each.detach().to("meta") for each in tensors]) == expected
    with FakeTensorMode() as mode:
        assert describe(*map(mode.from_tensor, tensors)) == expected


@pytest.mark.parametrize("name", ["dense", "quality"])
def test_opcheck_on_every_op(device, name):
    calls = []

    class Recorder(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            if op.namespace == "focal_cuda":
                calls.append((op, [a.detach().clone() if torch.is_tensor(a) else a for a in args]))
            return op(*args, **kwargs or {})

    function, (x, *others), options = on(device, name, (4, 5))
    with Recorder():
        for reduction in ("sum", "none"):
            training_step(
                lambda x, r=reduction: 3 * function(x, *others, reduction=r, **options).sum(), x
            )
    assert {op.name() for op, _ in calls} == {
        f"focal_cuda::{op}" for op in ("forward", "backward", "settle_")
    }
    for op, args in calls:
        args[0].requires_grad_(op.name() == "focal_cuda::forward")
        torch.library.opcheck(op, tuple(args))


@pytest.mark.parametrize(
    "trace",
    [torch.jit.trace, lambda f, x: make_fx(f, pre_dispatch=True)(x)],
    ids=["jit", "pre-dispatch"],
)
def test_no_tracer_mistakes_the_loss_for_a_constant(device, trace):
    _, (x, anchors), _ = on(device, "labels", (9, 5))

    def loss(x):
        return with_labels(x, anchors, **INDICES)

    assert trace(loss, x)(x + 1) == loss(x + 1)


def test_tensors_whose_memory_is_not_their_values(device):
    x, targets = torch.randn(6, device=device, requires_grad=True), torch.zeros(6, device=device)
    loss = LOSSES["dense"](x, targets)
    assert torch.equal(LOSSES["dense"](torch._neg_view(-x), targets), loss)
    assert not torch.autograd.grad(loss, x, torch._efficientzerotensor(6, device=device))[0].any()
