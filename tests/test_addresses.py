"""No output quotes more of an address than its scheme, host and port."""

import traceback
from pathlib import Path

import pytest
from click.testing import CliRunner
from hypothesis import given
from hypothesis import strategies as st

from hod_edge import Detector, HodError, Watch
from hod_edge.addresses import redacted
from hod_edge.cli.main import main
from hod_edge.data.sources import open_source

TINY = str(Path(__file__).parent / "released" / "format1.hod")
SHOWN = {
    "rtsp://me:s3cret@cam:554/live": "rtsp://cam:554/***",
    "rtsp://me:p@s3cret@[::1]": "rtsp://[::1]",
    "rtsp://me:s3cret/x@cam/live": "rtsp://***",
    "http://cam/video?token=a@s3cret": "http://***",
    "rtsp://cam/user=me&password=s3cret&channel=1": "rtsp://cam/***",
    "rtsp://cam/user=me_password=s3cret_channel=1": "rtsp://cam/***",
    "rtmp://cam/live/s3cret": "rtmp://cam/***",
    "rtsp:/me:s3cret@cam/live": "rtsp://cam/***",
    "me:s3cret@cam/live": "cam/***",
    "cam:554/s3cret": "cam:554/***",
    "cam.local/live/s3cret": "cam.local/***",
    "cam/video?key=" + "s3cret" * 99: "cam/***",
    "rtspsrc location=rtsp://cam user-pw='a s3cret' ! fakesink": "rtspsrc ***",
    "user-pw=s3cret": "***",
}


@pytest.mark.parametrize("address", SHOWN, ids=lambda address: address[:50])
def test_only_what_is_harmless_is_shown(address):
    assert redacted(address) == SHOWN[address]


@pytest.mark.parametrize("path", ["a.mp4", "../gone/12:30.mp4", "R&D/ok", "cifar10:x", "", "/"])
def test_paths_are_shown_whole(path, tmp_path):
    assert redacted(path) == path
    assert redacted(tmp_path / "day=1" / "a@2x.png").endswith("day=1/a@2x.png")


@given(
    st.sampled_from(["rtsp://", "HTTPS://", ""]),
    st.sampled_from(["me:{}@cam/live", "{}@cam", "10.0.0.1/{}", "cam:80?{}", "cam/a_pw={}"]),
    st.text(":/@?#&=%_!. '\\aé1", max_size=5),
    st.text(":/@?#&=%_!. '\\aé1", max_size=5),
)
def test_a_secret_of_any_characters_is_hidden(scheme, form, before, after):
    user = "me:" if form.startswith("{}") else ""
    assert "s3cret" not in redacted(scheme + user + form.format(f"{before}s3cret{after}"))


@pytest.mark.parametrize("address", SHOWN, ids=lambda address: address[:50])
def test_an_address_in_the_wrong_place_is_not_echoed(address, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for arguments in (
        [address],
        ["watch", TINY, "0", address],
        ["watch", TINY, "0", f"--patience={address}"],
        ["watch", address, TINY],
        ["predict", TINY, address],
        ["eval", TINY, "--known", address, "--unknown", address],
    ):
        result = CliRunner().invoke(main, arguments)
        assert isinstance(result.exception, SystemExit), arguments
        assert "Error" in result.output and "s3cret" not in result.output, arguments


@pytest.mark.parametrize("address", SHOWN, ids=lambda address: address[:50])
def test_tracebacks_hold_no_secret(address):
    detector = Detector(TINY, device="cpu")
    calls = [open_source, detector.is_ood, Detector]
    for call in calls if "://" in address[:8] else [*calls, lambda a: Watch(detector, a)]:
        with pytest.raises(HodError) as caught:
            call(address)
        assert "s3cret" not in "".join(traceback.format_exception(caught.value))
