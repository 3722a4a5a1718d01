"""Device time, memory, and result files with the description of the machine."""

import ctypes
import hashlib
import json
import platform
import re
from collections.abc import Callable, Iterable
from datetime import date
from importlib.metadata import version
from importlib.util import find_spec
from itertools import accumulate
from pathlib import Path
from typing import Any

import torch

ROOT = Path(__file__).parents[1]
Row = dict[str, Any]


def allocations(step: Callable[[], object], device: str = "cpu") -> list[int]:
    """The bytes that a step allocates (positive) and frees (negative), in order."""
    activities = [torch.profiler.ProfilerActivity.CPU]
    with torch.profiler.profile(activities=activities, profile_memory=True) as profile:
        step()
    events = profile.profiler.kineto_results.events()
    own = [e for e in events if e.name() == "[memory]" and e.device_type().name.lower() == device]
    return [event.nbytes() for event in sorted(own, key=lambda event: event.start_ns())]


def peak_bytes(step: Callable[[], object], device: torch.device) -> int:
    return max(accumulate(allocations(step, device.type), initial=0))


def graph_timer(step: Callable[[], object]) -> Callable[[], float]:
    """Times replays of the step as a CUDA graph, with nothing of its own in the L2 cache."""
    side = torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        step()
    torch.cuda.current_stream().wait_stream(side)
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        step()
    # Read, not written: dirty lines would be written back on the step's time.
    filler = torch.zeros(torch.cuda.get_device_properties().L2_cache_size, device="cuda")
    start, end = torch.cuda.Event(enable_timing=True), torch.cuda.Event(enable_timing=True)

    def timer() -> float:
        filler.sum()
        start.record()
        graph.replay()
        end.record()
        end.synchronize()
        return start.elapsed_time(end) / 1e3

    return timer


def reuse_freed_memory() -> None:
    """Makes glibc keep large blocks, as a caching allocator does. Otherwise page faults dominate
    the peers' times, and vary from run to run."""
    trim_threshold, mmap_max = -1, -4  # from malloc.h
    mallopt = ctypes.CDLL(None).mallopt
    mallopt(mmap_max, 0)
    mallopt(trim_threshold, -1)


def record(rows: Iterable[Row], describe: Callable[[Row], str], output: Path | None) -> None:
    """Prints each row as it comes and saves the rows so far, so that a cut-off run loses none."""
    result: dict[str, Any] = {"machine": machine(), "rows": []}
    for row in rows:
        print(describe(row), flush=True)
        result["rows"].append(row)
        if output:
            output.write_text(json.dumps(result, indent=1) + "\n")


def machine() -> dict[str, Any]:
    sources = [*ROOT.glob("csrc/**/*.*"), *ROOT.glob("focal_cuda/kernels/**/*.py")]
    processor = re.search(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())
    return {
        "date": date.today().isoformat(),
        "gpu": torch.cuda.get_device_name() if torch.cuda.is_available() else None,
        "cpu": processor[1] if processor else platform.machine(),
        "threads": torch.get_num_threads(),
        "instruction_set": torch.backends.cpu.get_cpu_capability(),
        "python": platform.python_version(),
        "torch": torch.__version__,
        "triton": version("triton") if find_spec("triton") else None,
        "kernel_sources": hashlib.sha256(
            b"".join(p.read_bytes() for p in sorted(sources))
        ).hexdigest()[:16],
    }
