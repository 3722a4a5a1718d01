"""Rehearses what the GPU check will run, so that a slip in it does not wait for a GPU to show."""

import json
import shutil
import sys
from functools import partial

import harness
import pytest
import torch

from bench import cases, detector, gpu_check, launch_sweep, losses, report
from bench.contenders import Problem
from focal_cuda.benchmarking import training_step, wall_time

CPU = torch.device("cpu")


def shrunk(case):
    shape = [2, 150, 150]
    shape[case.class_dim] = min(case.shape[case.class_dim], 40)
    return case._replace(shape=tuple(shape), interface=case.interface.replace("compiled", "module"))


@pytest.mark.parametrize("case", cases.CPU_CASES + cases.GPU_CASES, ids=lambda case: case.name)
def test_the_peer_computes_the_same_loss_and_gradient(case):
    problem = Problem(shrunk(case)._replace(dtype=torch.float64), CPU)
    ours, theirs = (
        training_step(f, problem.inputs) for f in (problem.ours("cpu"), problem.unfused)
    )
    torch.testing.assert_close(ours, theirs, rtol=1e-5, atol=1e-12, check_dtype=False)


@pytest.mark.parametrize("case", launch_sweep.CASES, ids=lambda case: case.name)
def test_the_sweep_launches_every_shape(case):
    problem = Problem(shrunk(case), CPU)
    with harness.plug_in("cuda-emulated") as emulated:
        row = launch_sweep.sweep(
            problem, "cuda", emulated.name, lambda step: partial(wall_time, step, CPU)
        )
    assert len(row["seconds"]) == 15 and row["current"] in row["seconds"]
    assert row["current"] in launch_sweep.describe(row)


def test_a_stage_s_failure_or_time_limit_is_recorded(tmp_path):
    def run(program, seconds=60, **options):
        stage = gpu_check.Stage("stage", [sys.executable, "-c", program], **options)
        return gpu_check.run_stage(stage, seconds, tmp_path)

    assert run("pass")["status"] == "passed"
    assert run("1 / 0")["status"] == "failed"
    (tmp_path / "stage.json").write_text('{"rows": [1]}')
    cut_off = run("import time; time.sleep(60)", 1, measures=True)
    assert (cut_off["status"], cut_off["rows"]) == ("out of time", [1])


@pytest.mark.parametrize("card", [None, "Some Card"])
def test_only_a_gpu_s_results_are_published_as_such(tmp_path, monkeypatch, card):
    monkeypatch.setattr(torch, "compile", lambda function, **_: function)
    results = shutil.copytree(report.RESULTS, tmp_path / "results")
    row = losses.run(shrunk(cases.GPU_CASES[0]), CPU, autotune=False)
    row["eager_seconds"] = row["seconds"] = {**row["seconds"], "triton": 1.0}
    stages = {"losses": {"status": "passed", "rows": [row]}}
    machine = {"gpu": card, "torch": "2", "date": "today"}
    (results / "gpu.json").write_text(json.dumps({"machine": machine, "stages": stages}))
    section = report.blocks(results)["gpu"]
    assert ("vs triton" in section) == ("not yet run" not in section) == (card is not None)


def test_every_cpu_case_is_published():
    rows = json.loads((report.RESULTS / "cpu.json").read_text())["rows"]
    assert [row["case"] for row in rows] == [case.name for case in cases.CPU_CASES]


def test_traffic_counts_bytes_and_syncs():
    x = torch.ones(10)
    with detector.Traffic() as traffic:
        (x.view(2, 5) + 1)[torch.tensor([True, False])]
    assert (traffic.bytes, traffic.syncs) == (80 + 40 + 2 + 20, 1)
