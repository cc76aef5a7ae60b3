"""The `gpu` tests, run again in processes of their own: simulated, and under sanitizers."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

pytest.importorskip("cuda.bindings")

HERE = Path(__file__).parent
KERNELS = (HERE / "test_kernels.py", "-k", "not every_shape")


def run_tests(*selection, before=(), **environment):
    command = [*before, sys.executable, "-m", "pytest", "-m", "gpu", "-xqs", *selection]
    result = subprocess.run(command, env=os.environ | environment, capture_output=True, text=True)
    output = result.stdout + result.stderr
    assert result.returncode == 0 and re.search(r"\d+ passed", output), output[-8000:]


def runtime(name):
    return subprocess.check_output(["g++", f"-print-file-name={name}"], text=True).strip()


def test_everything_on_the_simulated_gpu(fitted_path, scene_path):
    assert str(scene_path).startswith(str(fitted_path)), "or it would be fitted again"
    run_tests(HERE, HOD_EDGE_SIMULATE="plain", HOD_EDGE_TEST_MODEL=str(fitted_path))


def test_kernels_stay_in_bounds():
    run_tests(
        *KERNELS,
        HOD_EDGE_SIMULATE="address,undefined",
        LD_PRELOAD=f"{runtime('libasan.so')} {runtime('libstdc++.so')}",
        ASAN_OPTIONS="detect_leaks=0",
    )


def test_kernels_have_no_races():
    # ThreadSanitizer needs addresses that are not randomised, and must not be loaded into setarch.
    fixed = ["setarch", platform.machine(), "-R", "env", f"LD_PRELOAD={runtime('libtsan.so')}"]
    run_tests(*KERNELS, before=fixed, HOD_EDGE_SIMULATE="thread", TSAN_OPTIONS="halt_on_error=1")


@pytest.mark.gpu
@pytest.mark.parametrize("tool", ["memcheck", "racecheck", "synccheck", "initcheck"])
def test_compute_sanitizer(real_gpu, tool):
    if not (program := shutil.which("compute-sanitizer")):
        pytest.skip("compute-sanitizer is not on the PATH")
    # cuda-bindings asks the driver for every function it knows, and some are always missing.
    options = ["--tool", tool, "--error-exitcode", "1", "--report-api-errors", "no"]
    run_tests(*KERNELS, before=[program, *options])
