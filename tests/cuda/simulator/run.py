"""Usage: run.py SCRIPT ARGUMENT... Runs a Python script on the simulated driver."""

import os
import runpy
import sys
import tempfile
from pathlib import Path

if __name__ == "__main__":
    del sys.argv[0]
    sys.path += [str(Path(sys.argv[0]).parent), str(Path(__file__).parents[1] / "stand_ins")]
    from simulated_driver import install

    with tempfile.TemporaryDirectory() as folder:
        os.environ["HOD_EDGE_CACHE"] = folder  # or a real GPU might be given these kernels
        driver = install(Path(folder))
        runpy.run_path(sys.argv[0], run_name="__main__")
