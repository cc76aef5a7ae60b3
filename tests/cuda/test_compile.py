"""What can be checked of the CUDA layer with no driver at all."""

import re
from itertools import product

import pytest

from hod_edge import HodError, HodWarning, LorentzIndex
from hod_edge.cuda.availability import gpu_present
from hod_edge.cuda.cache import CacheEntry

pytest.importorskip("cuda.bindings")
from hod_edge.cuda.kernel import compile_kernel
from hod_edge.search.index_cuda import Tiling

# Dimensions, k and queries per multiprocessor: the two tuned cases, then the tightest corners.
SEARCHES = [(16, 5, 1), (16, 50, 99), (64, 5, 1), (128, 50, 99), (33, 200, 99), (4096, 1024, 99)]
SEARCHES += [(64, 1, 32), (64, 1, 2)]  # a frame's patches, on a Jetson and on a large GPU


@pytest.mark.parametrize("architecture", ["sm_87", "sm_90"])
def test_kernels_compile_without_spills(architecture):
    tilings = [*(Tiling.choose(*case, 1) for case in SEARCHES), *map(Tiling.closest, (64, 256))]
    searches = [(tiling.source, tiling.options) for tiling in tilings]
    for source, options in [("native/resize/resize.cu", []), *searches]:
        cubin, log = compile_kernel(source, architecture, *options, "--ptxas-options=-v")
        assert cubin.startswith(b"\x7fELF") and "warning" not in log
        assert set(re.findall(r"(\d+) bytes (?:spill|stack)", log)) == {"0"}, log


@pytest.mark.parametrize("dim", [2, 16, 64])
def test_a_frames_patches_are_searched_in_one_wave(dim):
    """A multiprocessor runs 512 threads at once, and a second wave would read the bank again."""
    for cells, multiprocessors in product((100, 252, 256, 576), (4, 8, 16, 24, 128, 132)):
        tiling = Tiling.choose(dim, 1, cells, multiprocessors)
        blocks = -(-cells // tiling.queries)
        assert blocks * tiling.threads <= 512 * multiprocessors or tiling.queries == 16
        assert blocks > min(cells, multiprocessors) / 2


def test_an_unknown_gpu_is_reported():
    with pytest.raises(HodError, match=r"cannot compile native/resize/resize\.cu for sm_20"):
        compile_kernel("native/resize/resize.cu", "sm_20")


@pytest.mark.skipif(gpu_present(), reason="there is a GPU")
def test_cuda_is_refused_without_a_gpu():
    with pytest.raises(HodError, match="no NVIDIA driver"):
        LorentzIndex([[1.0]], device="cuda")


def test_the_cache_gives_back_only_what_it_was_given(tmp_path, monkeypatch):
    monkeypatch.setenv("HOD_EDGE_CACHE", str(tmp_path))
    entry = CacheEntry(".engine", b"graph", "10.3")
    entry.write(b"first")
    entry.write(b"second")
    assert [path.read_bytes() for path in tmp_path.iterdir()] == [entry.read()] == [b"second"]
    assert CacheEntry(".engine", b"graph", "10.4").read() is None
    entry.path(b"second").write_bytes(b"secone")
    assert entry.read() is None


def test_the_next_build_clears_what_a_killed_one_left(tmp_path, monkeypatch):
    monkeypatch.setenv("HOD_EDGE_CACHE", str(tmp_path))
    entry, other = CacheEntry(".engine", "key"), CacheEntry(".engine", "still being built")
    drafts = [tmp_path / f".{each.path(b'plan').name}.0123abcd.part" for each in (entry, other)]
    for draft in drafts:
        draft.write_bytes(b"pl")
    with entry.locked():
        assert [draft.exists() for draft in drafts] == [False, True]


def test_a_cache_that_cannot_be_written_only_warns(tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    monkeypatch.setenv("HOD_EDGE_CACHE", str(tmp_path / "file" / "cache"))
    entry = CacheEntry(".engine", "key")
    with entry.locked(), pytest.warns(HodWarning, match="HOD_EDGE_CACHE"):
        entry.write(b"plan")
    assert entry.read() is None
