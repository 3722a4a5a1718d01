"""The examples in the manual run, its links lead somewhere, and its figures are the results'."""

import re

import pytest
import torch

import focal_cuda
from bench import report
from bench.measure import ROOT

PAGES = [ROOT / "README.md", ROOT / "examples/README.md", *sorted(ROOT.glob("docs/*.md"))]
EXAMPLES = [
    pytest.param(code, id=f"{page.stem}-{number}")
    for page in PAGES
    if page.stem != "migration"  # which has tests of its own
    for number, code in enumerate(re.findall(r"```python\n(.*?)```", page.read_text(), re.S))
]


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


@pytest.mark.parametrize("code", EXAMPLES)
def test_an_example_runs(code, process_group):
    head, features, labels = torch.nn.Linear(8, 5), torch.randn(2, 9, 8), torch.randint(6, (2, 9))
    names = {"torch": torch, "focal_cuda": focal_cuda, "device": "cpu", "head": head}
    names |= {"features": features, "logits": head(features), "labels": labels}
    exec(code, names := names | {"num_pos": (labels < 5).sum()})
    if "model" in names:
        assert "compute_loss" in vars(names["model"].head.classification_head)
    elif "loss" in names:
        assert names["loss"].isfinite() and names["loss"].requires_grad
    else:
        assert names["x" if "x" in names else "logits"].grad.all()


@pytest.mark.parametrize("page", PAGES, ids=lambda page: str(page.relative_to(ROOT)))
def test_links_lead_somewhere(page):
    for path, section in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", page.read_text()):
        target = page.parent / path if path else page
        assert target.exists()
        if section:
            headings = re.findall(r"^#+ (.*)", target.read_text().lower(), re.M)
            assert section in [re.sub(r"[^\w -]", "", each).replace(" ", "-") for each in headings]


@pytest.mark.parametrize("page", report.PAGES, ids=lambda page: page.name)
def test_figures_are_those_of_the_results(page):
    text = page.read_text(encoding="utf-8")
    assert report.fill(text, report.blocks()) == text, "run python -m bench.report"
