"""Drives CMakeLists.txt, which describes the build. Nothing here imports torch."""

import os
import platform
import shlex
import shutil
import subprocess
import sys
from importlib.metadata import files
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext

WITH_CUDA = os.environ.get("FOCAL_CUDA_BUILD_CUDA", "1") != "0" and platform.system() == "Linux"
TOOLKIT_BIN = os.path.join(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "bin")
NVCC = os.environ.get("CUDACXX") or shutil.which("nvcc") or shutil.which("nvcc", path=TOOLKIT_BIN)


def cuda_options() -> list[str]:
    if not WITH_CUDA:
        return ["-DFOCAL_CUDA_MODE=off"]
    if NVCC:
        return ["-DFOCAL_CUDA_MODE=nvcc", f"-DCMAKE_CUDA_COMPILER={NVCC}"]
    packaged = next(file for file in files("nvidia-cuda-nvcc") or () if file.name == "nvcc")
    nvcc = Path(packaged.locate())
    return [
        "-DFOCAL_CUDA_MODE=nvcc",
        f"-DCMAKE_CUDA_COMPILER={nvcc}",
        f"-DCMAKE_CUDA_FLAGS=-L{nvcc.parents[1] / 'lib'}",
    ]


class CMakeBuild(build_ext):
    def build_extension(self, ext: Extension) -> None:
        import pybind11

        destination = Path(self.get_ext_fullpath(ext.name)).resolve().parent
        configure = [
            *("cmake", "--fresh", "-GNinja", f"-S{Path(__file__).parent}", f"-B{self.build_temp}"),
            "-DCMAKE_BUILD_TYPE=Release",
            f"-DCMAKE_LIBRARY_OUTPUT_DIRECTORY={destination}",
            f"-DPython_EXECUTABLE={sys.executable}",
            f"-Dpybind11_DIR={pybind11.get_cmake_dir()}",
            *cuda_options(),
            *shlex.split(os.environ.get("CMAKE_ARGS", "")),
        ]
        subprocess.run(configure, check=True)
        jobs = ["--parallel", os.environ["MAX_JOBS"]] if "MAX_JOBS" in os.environ else []
        subprocess.run(["cmake", "--build", self.build_temp, *jobs], check=True)


setup(
    # A top-level name, so that Python started in the checkout still finds it.
    ext_modules=[Extension("_focal_cuda", sources=[])],
    cmdclass={"build_ext": CMakeBuild},
    setup_requires=["cuda-toolkit[nvcc,cccl]==13.0.3"] if WITH_CUDA and not NVCC else [],
)
