"""Builds the real C++ and CUDA source for the host, and plugs it in as a backend."""

import fcntl
import importlib.util
import os
import shutil
import subprocess
import sys
import sysconfig
from functools import cache
from pathlib import Path

import pybind11

from focal_cuda.kernels.native import CudaKernel

ROOT = Path(__file__).parents[2]
SANITIZE = os.environ.get("FOCAL_CUDA_TEST_SANITIZE") == "1"
REVERSED, ERR_DOWNWARDS = 1, 2


def build(sanitize=SANITIZE):
    directory = ROOT / "build" / f"emulator-{sys.implementation.cache_tag}{'-sanitized' * sanitize}"
    directory.mkdir(parents=True, exist_ok=True)
    # The environment need not be activated, and the compiler must not run under ASan.
    path = os.pathsep.join([sysconfig.get_path("scripts"), os.environ["PATH"]])
    environment = {**os.environ, "PATH": path, "LD_PRELOAD": ""}
    configure = [
        *("cmake", "-G", "Ninja", "-S", ROOT, "-B", directory, "-DCMAKE_BUILD_TYPE=Release"),
        *("-DFOCAL_CUDA_MODE=emulated", f"-DFOCAL_CUDA_SANITIZE={sanitize}"),
        *(f"-DPython_EXECUTABLE={sys.executable}", f"-Dpybind11_DIR={pybind11.get_cmake_dir()}"),
        f"-DCMAKE_MAKE_PROGRAM={shutil.which('ninja', path=path)}",
    ]
    with open(directory / "lock", "w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for command in (configure, ["cmake", "--build", directory]):
            done = subprocess.run(command, env=environment, capture_output=True, text=True)
            assert done.returncode == 0, done.stdout + done.stderr
    return next(directory.glob("_focal_cuda_emulated.*"))


@cache
def module():
    spec = importlib.util.spec_from_file_location("_focal_cuda_emulated", build())
    loaded = importlib.util.module_from_spec(spec)
    spec.loader.exec_module(loaded)
    return loaded


class EmulatedKernel(CudaKernel):
    device_type = "cpu"

    def __init__(self, variant):
        super().__init__(module())
        self.variant = variant

    def probe(self, device):
        self.module.probe_cuda(0)
        return "emulated"

    def run(self, job):
        self.launch(job, device=0, stream=self.variant, multiprocessors=1)
