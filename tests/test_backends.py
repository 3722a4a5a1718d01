"""Which backend runs, and what users are told when the fastest cannot."""

import shutil
import warnings
from types import SimpleNamespace
from unittest import mock

import _focal_cuda
import pytest
import torch
from torch._subclasses.fake_tensor import FakeTensorMode

import focal_cuda
from focal_cuda import cli, kernels
from focal_cuda.kernels.native import CudaKernel
from focal_cuda.kernels.triton_backend import TritonKernel

GPU = torch.device("cuda", 0)


def test_backends_says_what_runs_and_why_not():
    found = focal_cuda.backends()
    assert list(found) == ["cuda", "triton", "cpu", "reference"]
    assert found["cpu"].available and found["reference"].available
    for name in ("cuda", "triton"):
        assert found[name].available == torch.cuda.is_available()
        assert found[name].available or "it needs" in found[name].detail


@pytest.mark.skipif(not shutil.which("nvcc"), reason="needs nvcc")
def test_the_cuda_kernels_are_built_with_or_without_a_gpu():
    assert _focal_cuda.cuda_architectures in focal_cuda.backends()["cuda"].detail
    assert callable(_focal_cuda.run_cuda)


def test_the_default_on_the_cpu_is_the_kernel():
    loss = focal_cuda.sigmoid_focal_loss(torch.zeros(3, requires_grad=True), torch.zeros(3))
    assert kernels.select(None, loss.device) == "cpu"
    assert isinstance(loss.grad_fn, focal_cuda.SigmoidFocalLossFunction.__base__._backward_cls)


@pytest.fixture
def card_without_a_kernel_image(monkeypatch):
    """torch sees a GPU, on which the CUDA module fails to load."""
    error = RuntimeError("CUDA error: no kernel image is available")
    module = SimpleNamespace(cuda_architectures="75-real", probe_cuda=mock.Mock(side_effect=error))
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device", mock.MagicMock())
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 0)
    monkeypatch.setitem(kernels.KERNELS, "cuda", CudaKernel(module))
    monkeypatch.setitem(kernels.KERNELS, "triton", TritonKernel())
    kernels._fastest.cache_clear()
    yield
    kernels._fastest.cache_clear()


@pytest.mark.parametrize(
    ("triton_error", "chosen", "message"),
    [
        (None, "triton", "no kernel image.*TORCH_CUDA_ARCH_LIST"),
        (
            RuntimeError("Failed to find C compiler"),
            "reference",
            "Failed to find C compiler.*it needs",
        ),
    ],
)
def test_one_warning_and_then_the_next_backend(
    card_without_a_kernel_image, triton_error, chosen, message
):
    launch = pytest.importorskip("focal_cuda.kernels.triton.launch")
    with mock.patch.object(launch, "probe", side_effect=triton_error):
        with pytest.warns(RuntimeWarning, match=message) as caught:
            assert kernels.select(None, GPU) == chosen
        with warnings.catch_warnings():
            warnings.simplefilter("error")
            assert kernels.select(None, GPU) == chosen
    assert len(caught) == 1


def test_a_named_backend_runs_or_raises(card_without_a_kernel_image):
    with pytest.raises(RuntimeError, match=r"'cuda' cannot run.*no kernel image"):
        kernels.select("cuda", GPU)


def test_a_build_without_cuda_says_so():
    with pytest.raises(RuntimeError, match="FOCAL_CUDA_BUILD_CUDA=0"):
        CudaKernel(SimpleNamespace(cuda_architectures="")).probe(GPU)


def test_the_command_checks_and_times(monkeypatch, capsys):
    monkeypatch.setattr("sys.argv", ["focal-cuda"])
    monkeypatch.setattr(cli, "SHAPE", (2, 5000, 91))
    cli.main()
    assert "for unfused PyTorch" in capsys.readouterr().out

    def slightly_wrong(*args, **kwargs):
        return focal_cuda.sigmoid_focal_loss_with_labels(*args, **kwargs) * 1.001

    monkeypatch.setattr(cli, "sigmoid_focal_loss_with_labels", slightly_wrong)
    with pytest.raises(SystemExit, match="outside its bounds"):
        cli.main()


def test_a_probe_during_a_trace_gets_real_tensors():
    kernel = mock.Mock(probe=lambda device: type(torch.empty(1)).__name__)
    with FakeTensorMode():
        assert kernels._status(kernel, GPU).detail == "Tensor"
