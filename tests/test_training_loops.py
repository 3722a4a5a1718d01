"""The loss in the training loops that people already have."""

import copy
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import ddp_worker
import pytest
import torch
from harness import REFERENCE
from problems import INDICES, LOSSES, labels, logits
from torch import nn
from torch.utils.checkpoint import checkpoint

dense, with_labels = LOSSES["dense"], LOSSES["labels"]


class Head:
    """A linear layer and a batch for it."""

    def __init__(self, backend):
        self.backend = backend
        self.layer = nn.Linear(8, 20, device=backend.device)
        self.features = backend.leaf(torch.randn(64, 8))
        self.labels = backend.put(labels((64,), 20))

    def loss(self, features=None, rows=slice(None), backend=None, **options):
        inputs = self.layer((self.features if features is None else features)[rows])
        backend = backend or self.backend.name
        return with_labels(inputs, self.labels[rows], **INDICES, **options, backend=backend)

    def take_gradient(self):
        gradient, self.layer.weight.grad = self.layer.weight.grad, None
        return gradient

    def expected_gradient(self, scale=1):
        return torch.autograd.grad(self.loss(backend="reference") * scale, self.layer.weight)[0]


def assert_close(actual, expected, relative=1e-5):
    torch.testing.assert_close(
        actual, expected, rtol=0, atol=relative * expected.abs().max().item()
    )


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16])
@pytest.mark.parametrize("reduction", ["sum", "none"])
def test_autocast(backend, dtype, reduction):
    head = Head(backend)
    with torch.autocast(backend.device, dtype):
        loss = head.loss(reduction=reduction)
    assert loss.dtype == torch.float32
    loss.sum().backward()
    assert_close(head.take_gradient(), head.expected_gradient(), 4 * torch.finfo(dtype).eps)


@pytest.mark.parametrize("hinted", [False, True])
def test_a_grad_scaler_skips_overflows_and_then_trains(backend, hinted):
    head = Head(backend)
    optimizer = torch.optim.SGD(head.layer.parameters(), lr=1.0)
    scaler = torch.amp.GradScaler(backend.device, init_scale=2.0**30, backoff_factor=2.0**-15)
    before, expected = head.layer.weight.detach().clone(), head.expected_gradient(1 / 2000)
    for overflows in (True, False):
        optimizer.zero_grad()
        hint = scaler.scale(torch.ones((), device=backend.device)) if hinted else 1.0
        with torch.autocast(backend.device, torch.float16):
            loss = head.loss(normalizer=2000, grad_scale=hint)
        scaler.scale(loss).backward()
        scaler.step(optimizer)
        scaler.update()
        assert torch.equal(head.layer.weight, before) == overflows
    assert scaler.get_scale() == 2**15
    assert_close(head.take_gradient(), expected, 2e-3)


def test_accumulation_loss_weights_and_a_retained_graph(backend):
    head = Head(backend)
    for rows, hint in ((slice(0, 20), 1.0), (slice(20, 64), 0.25)):
        loss = 0.25 * head.loss(rows=rows, grad_scale=hint)
        loss.backward(retain_graph=True)
        loss.backward()
    assert_close(head.take_gradient(), head.expected_gradient(0.5))


def test_accumulation_into_the_logits_own_gradient(backend):
    x, targets = backend.leaf(logits(40)), torch.rand(40).round()
    loss = backend.call(dense, x, targets, reduction="sum")
    for _ in range(3):
        loss.backward(retain_graph=True)
    assert_close(x.grad.cpu(), 3 * REFERENCE.run(dense, x.cpu(), targets)[1])


def test_the_loss_may_be_changed_in_place(backend):
    head = Head(backend)
    loss = head.loss()
    loss *= 2
    loss.backward()
    assert_close(head.take_gradient(), head.expected_gradient(2))


@pytest.mark.parametrize("reentrant", [False, True])
def test_activation_checkpointing(backend, reentrant):
    head = Head(backend)
    (3 * checkpoint(head.loss, head.features, use_reentrant=reentrant)).backward()
    assert_close(head.take_gradient(), head.expected_gradient(3))


@pytest.mark.parametrize("mode", [torch.no_grad, torch.inference_mode])
def test_evaluation(backend, mode):
    head = Head(backend)
    with mode():
        loss = head.loss(normalizer=torch.tensor(1))
    assert not loss.requires_grad and loss == head.loss()


@pytest.mark.parametrize("changed", [0, 1])
@pytest.mark.parametrize("upstream", [1.0, 3.0])
def test_a_tensor_changed_before_backward_is_autograd_s_usual_error(kernel, changed, upstream):
    tensors = [kernel.leaf(logits(40)).clone(), kernel.put(torch.rand(40))]
    loss = kernel.call(dense, *tensors, reduction="sum") * upstream
    tensors[changed].detach().mul_(0.5)
    with pytest.raises(RuntimeError, match="modified by an inplace operation"):
        loss.backward()


@pytest.mark.parametrize("device", ["cpu", pytest.param("cuda", marks=pytest.mark.gpu)])
def test_calls_from_several_threads(device):
    batches = [
        (logits((700 + i, 80)).to(device), labels((700 + i,), 80).to(device)) for i in range(4)
    ]

    def step(batch):
        x = copy.copy(batch[0]).requires_grad_()
        loss = with_labels(x, batch[1], **INDICES)
        return loss, *torch.autograd.grad(loss * 3, x)

    expected = [step(batch) for batch in batches]
    with ThreadPoolExecutor(4) as pool:
        for actual, alone in zip(pool.map(step, batches * 25), expected * 25, strict=True):
            assert all(map(torch.equal, actual, alone))


def test_distributed_data_parallel(tmp_path):
    script = Path(__file__).with_name("ddp_worker.py")
    launcher = [
        "-m",
        "torch.distributed.run",
        "--standalone",
        "--local-addr=127.0.0.1",
        "--nproc-per-node=2",
    ]
    subprocess.run(
        [sys.executable, *launcher, script, tmp_path],
        check=True,
        timeout=180,
        env=ddp_worker.environment(),
    )
    layer, features, anchors = ddp_worker.whole_batch()
    with_labels(
        layer(features), anchors, normalizer=(anchors < 20).sum(), backend="reference"
    ).backward()
    for rank in range(2):
        assert_close(torch.load(tmp_path / f"{rank}.pt"), layer.weight.grad)


@pytest.mark.parametrize("create_graph", [False, True])
def test_a_hook_on_the_logits_runs_once(backend, create_graph):
    x = backend.leaf(torch.zeros(1))
    inputs = x * 1
    inputs.register_hook(torch.neg)
    loss = backend.call(dense, inputs, torch.zeros(1), reduction="sum")
    (gradient,) = torch.autograd.grad(loss, x, create_graph=create_graph)
    assert gradient.item() == pytest.approx(-0.223715, rel=2e-5)


def in_other_strides(tensor):
    return torch.stack([tensor, tensor], -1)[..., 0]


def at_an_odd_address(tensor):
    return torch.cat([tensor.flatten()[:1], tensor.flatten()])[1:].view(tensor.shape)


@pytest.mark.parametrize("unpack", [in_other_strides, at_an_odd_address])
@pytest.mark.parametrize("hint", [None, 1.0, 3.0])
def test_saved_tensor_hooks_may_move_what_they_keep(kernel, unpack, hint):
    tensors = logits((70, 91), torch.float16), labels((70,), 91)
    options = {"upstream": 3.0, "grad_scale": hint, **INDICES}
    with torch.autograd.graph.saved_tensors_hooks(torch.detach, unpack):
        actual = kernel.run(with_labels, *tensors, **options)
    assert all(map(torch.equal, actual, kernel.run(with_labels, *tensors, **options)))
