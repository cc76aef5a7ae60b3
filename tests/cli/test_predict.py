from click.testing import CliRunner

from hod_edge.cli.predict import predict


def test_files_that_get_no_verdict_are_named(fitted_path, known, write_folder, tmp_path):
    write_folder(tmp_path, known[0][:1])
    (tmp_path / "clip.mp4").touch()
    (tmp_path / "photo.NEF").touch()
    result = CliRunner().invoke(predict, [str(fitted_path), str(tmp_path), "--device", "cpu"])
    assert result.exit_code == 1
    for part in ("0.png  ", "clip.mp4 is a video", "photo.NEF: "):
        assert part in result.output
