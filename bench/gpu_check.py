"""Builds, tests and times the GPU kernels in under 8 minutes, with no network.

It goes on past a failed stage, and writes one result file. Without a GPU it is a rehearsal.
"""

import argparse
import json
import os
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any, NamedTuple

import torch

from . import measure

_LOG_LINES = 150


class Stage(NamedTuple):
    name: str
    command: list[str]
    environment: dict[str, str] | None = None
    measures: bool = False  # it takes --output, and keeps what it has when its time is up


class Phase(NamedTuple):
    seconds: int
    stages: list[Stage]  # they run side by side


def _phases(scratch: Path) -> list[Phase]:
    python = [sys.executable, "-m"]
    pytest = [*python, "pytest", "-q", "--tb=short", "-p", "no:cacheprovider", "-m", "gpu"]
    workers = f"-n{max(1, min(6, len(os.sched_getaffinity(0)) // 2))}"
    major, minor = torch.cuda.get_device_capability() if torch.cuda.is_available() else (9, 0)
    install = ["install", "--no-build-isolation", "--no-deps", "--no-index", f"--target={scratch}"]
    build = Stage(
        "build", [*python, "pip", *install, "."], {"TORCH_CUDA_ARCH_LIST": f"{major}.{minor}+PTX"}
    )

    def sanitized(tool: str, backend: str, tests: str) -> Stage:
        command = ["compute-sanitizer", "--tool", tool, "--error-exitcode", "1", *pytest]
        command += ["tests/test_layouts.py", f"--backends={backend}", "-k", tests]
        # A cached block would hide an access past the end of a tensor.
        return Stage(f"{tool}-{backend}", command, {"PYTORCH_NO_CUDA_MEMORY_CACHING": "1"})

    tests = [
        Stage("tests-cuda", [*pytest, workers, "-k", "not triton"]),
        Stage("tests-triton", [*pytest, workers, "-k", "triton"]),
        sanitized("memcheck", "cuda", "regime or broadcasts"),
        sanitized("racecheck", "cuda", "regime and plain"),
        sanitized("memcheck", "triton", "regime and plain"),
    ]
    timings = {"launch_sweep": 40, "losses": 130, "detector": 50}
    return [
        Phase(60, [build]),
        Phase(170, tests),
        *[
            Phase(seconds, [Stage(name, [*python, f"bench.{name}"], measures=True)])
            for name, seconds in timings.items()
        ],
    ]


def run_stage(stage: Stage, seconds: int, scratch: Path) -> dict[str, Any]:
    output, start = scratch / f"{stage.name}.json", time.monotonic()
    # timeout reaches child processes too, and on an interrupt pytest still prints its failures.
    command = ["timeout", "--signal=INT", "--kill-after=4", str(seconds), *stage.command]
    command += [f"--output={output}"] * stage.measures
    path = os.pathsep.join(filter(None, [str(scratch), os.environ.get("PYTHONPATH")]))
    done = subprocess.run(
        command,
        cwd=measure.ROOT,
        env={**os.environ, "PYTHONPATH": path, **(stage.environment or {})},
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
        text=True,
        errors="replace",
    )
    status = {0: "passed", 124: "out of time", -9: "killed"}.get(done.returncode, "failed")
    took, log = round(time.monotonic() - start), done.stdout.splitlines()[-_LOG_LINES:]
    shown = log if status != "passed" or stage.measures else log[-1:]
    print(f"== {stage.name}: {status} ({took} s)", *shown, sep="\n", flush=True)
    rows = json.loads(output.read_text())["rows"] if output.exists() else []
    return {"status": status, "seconds": took, "rows": rows}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("output", type=Path, help="the result file: bench/results/gpu.json")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="STAGE",
        help="build, run these with no time limit, and add them to today's results",
    )
    arguments = parser.parse_args()
    result: dict[str, Any] = {"machine": measure.machine(), "stages": {}}
    if arguments.only and arguments.output.exists():
        earlier = json.loads(arguments.output.read_text())
        if earlier["machine"] == result["machine"]:
            result = earlier
    with tempfile.TemporaryDirectory() as folder, ThreadPoolExecutor(8) as pool:
        phases = _phases(Path(folder))
        names = [stage.name for phase in phases for stage in phase.stages]
        chosen = {"build", *(arguments.only or names)}
        if not chosen <= set(names):
            parser.error(f"the stages are {', '.join(names)}")
        for seconds, stages in phases:
            limit = 0 if arguments.only else seconds
            running = {
                stage.name: pool.submit(run_stage, stage, limit, Path(folder))
                for stage in stages
                if stage.name in chosen
            }
            result["stages"] |= {name: each.result() for name, each in running.items()}
            arguments.output.write_text(json.dumps(result, indent=1) + "\n")
    unfinished = [name for name, each in result["stages"].items() if each["status"] != "passed"]
    if not torch.cuda.is_available():
        print("There is no GPU, so this was a rehearsal: it shows nothing about the GPU kernels.")
    sys.exit(f"not passed: {', '.join(unfinished)}" if unfinished else None)


if __name__ == "__main__":
    main()
