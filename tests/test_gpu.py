"""What only hardware shows: streams, graphs, devices, syncs and more than 2^31 elements."""

import subprocess
import sys

import pytest
import torch
from problems import INDICES, LOSSES, labels, logits

from focal_cuda.benchmarking import training_step

dense, with_labels = LOSSES["dense"], LOSSES["labels"]
pytestmark = [pytest.mark.gpu, pytest.mark.parametrize("name", ["cuda", "triton"])]


def step(name, x, anchors, scale=1.0, **options):
    return training_step(
        lambda x: scale * with_labels(x, anchors, **INDICES, **options, backend=name), x
    )


def batch(device="cuda"):
    return logits((3000, 91), torch.float16).to(device), labels((3000,), 91).to(device)


@pytest.mark.parametrize("layout", ["rows", "planes", "dense"])
def test_more_than_two_billion_elements(name, layout):
    if torch.cuda.get_device_properties().total_memory < 40e9:
        pytest.skip("needs 40 GB")
    rows, tail = 26_843_546, logits((3, 80), torch.float16).cuda()
    x = torch.empty(
        (80, rows) if layout == "planes" else (rows, 80), dtype=tail.dtype, device="cuda"
    )
    x = (x.T if layout == "planes" else x).fill_(-torch.inf)
    x[-3:] = tail
    if layout == "dense":
        function, targets = dense, torch.zeros(x.shape, dtype=torch.bool, device="cuda")
        targets[-1, 79] = True
    else:
        function, targets = with_labels, torch.full((rows,), 80, device="cuda")
        targets[-1] = 79
    large, small = (
        training_step(lambda x, t=t: function(x, t, reduction="sum", backend=name), inputs)
        for inputs, t in ((x, targets), (tail, targets[-3:]))
    )
    torch.testing.assert_close(large[0], small[0], rtol=1e-5, atol=0)
    assert torch.equal(large[1][-3:], small[1]) and not large[1][:-3].any()
    del x, targets, large
    torch.cuda.empty_cache()


def test_a_graph_replays_a_process_s_first_call(name):
    program = f"""
import torch, focal_cuda
x, t = torch.zeros(1, device="cuda", requires_grad=True), torch.zeros(1, device="cuda")
graph = torch.cuda.CUDAGraph()
with torch.cuda.graph(graph):
    loss = focal_cuda.sigmoid_focal_loss(x, t, reduction="sum", backend="{name}")
x.data.fill_(2)
graph.replay()
print(loss.item())
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    assert float(done.stdout) == pytest.approx(1.237559, rel=1e-5)


def test_a_graph_of_the_whole_step_follows_its_tensors(name):
    (x, anchors), graph = batch(), torch.cuda.CUDAGraph()
    scale, normalizer = torch.ones((), device="cuda"), torch.tensor(5, device="cuda")
    step(name, x, anchors, scale, normalizer=normalizer)
    with torch.cuda.graph(graph):
        replayed = step(name, x, anchors, scale, normalizer=normalizer)
    for upstream in (1, 64):
        x.normal_(), normalizer.add_(1), scale.fill_(upstream)
        graph.replay()
        assert all(map(torch.equal, replayed, step(name, x, anchors, scale, normalizer=normalizer)))


def test_reduce_overhead(name):
    def loss(x, anchors):
        return 3 * with_labels(x, anchors, **INDICES, backend=name)

    compiled = torch.compile(loss, mode="reduce-overhead", fullgraph=True)
    for _ in range(4):
        x, anchors = batch()
        actual = training_step(lambda x, anchors=anchors: compiled(x, anchors), x)
        torch.testing.assert_close(actual, step(name, x, anchors, 3.0))


def test_a_side_stream(name):
    (x, anchors), side = batch(), torch.cuda.Stream()
    expected, late = step(name, x, anchors, 3.0), torch.zeros_like(x)
    torch.cuda.synchronize()
    with torch.cuda.stream(side):
        torch.cuda._sleep(10**8)  # a launch on any other stream would read zeros
        actual = step(name, late.copy_(x), anchors, 3.0)
    side.synchronize()
    assert all(map(torch.equal, actual, expected))


def test_no_host_sync(name):
    x, anchors = batch()
    options = {"normalizer": (anchors >= 0).sum(), "grad_scale": torch.ones((), device="cuda")}
    expected = step(name, x, anchors, 3.0, **options)
    torch.cuda.set_sync_debug_mode("error")
    try:
        actual = step(name, x, anchors, 3.0, **options)
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert all(map(torch.equal, actual, expected))


@pytest.mark.skipif(torch.cuda.device_count() < 2, reason="needs two GPUs")
def test_a_device_that_is_not_the_current_one(name):
    x, anchors = batch("cuda:0")
    actual = step(name, x.to(1), anchors.to(1), 3.0)
    assert torch.cuda.current_device() == 0
    torch.testing.assert_close([each.to(0) for each in actual], step(name, x, anchors, 3.0))
