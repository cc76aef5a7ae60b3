import json

from click.testing import CliRunner
from PIL import Image

from hod_edge.cli.predict import predict


def test_files_that_get_no_verdict_are_named(fitted_path, known, write_folder, tmp_path):
    write_folder(tmp_path, known[0][:1])
    (tmp_path / "clip.mp4").touch()
    (tmp_path / "photo.NEF").touch()
    result = CliRunner().invoke(predict, [str(fitted_path), str(tmp_path), "--device", "cpu"])
    assert result.exit_code == 1
    for part in ("0.png  ", "clip.mp4 is a video", "photo.NEF: "):
        assert part in result.output


def run(*arguments):
    return CliRunner().invoke(predict, [*map(str, arguments), "--device", "cpu"])


def test_boxes_and_reasons_are_printed_and_drawn(scene_path, scene, write_folder, tmp_path):
    (frame,) = scene.frames(1)
    write_folder(tmp_path / "in/good", [frame])
    write_folder(tmp_path / "in/bad", [scene.with_object(frame)])
    Image.fromarray(frame * 0).save(tmp_path / "in/bad/0.jpg")
    result = run(scene_path, tmp_path / "in", "--draw", tmp_path / "out", "--json")
    covered, bad, good = map(json.loads, result.output.splitlines())
    assert [each["reason"] for each in (covered, bad, good)] == ["covered", "object", None]
    drawn = sorted(tmp_path.glob("out/*/*"))
    assert [str(path) for path in drawn] == [each["drawing"] for each in (covered, bad, good)]
    box = bad["boxes"][0]
    assert Image.open(drawn[1]).getpixel((box["left"], box["top"])) == (255, 255, 255)
    text = run(scene_path, bad["path"]).output
    assert text.endswith("  object at {left},{top},{right},{bottom}\n".format(**box))


def test_drawing_among_the_inputs_overwrites_none(tiny, known, write_folder, tmp_path):
    folder = write_folder(tmp_path / "in", known[0][:1])
    before = (folder / "0.png").read_bytes()
    for _ in range(2):
        assert run(tiny, folder, "--draw", folder).exit_code == 0
    assert sorted(path.name for path in folder.iterdir()) == ["0.png", "0.png.heat.png"]
    assert (folder / "0.png").read_bytes() == before
    result = run(tiny, *folder.iterdir(), "--draw", folder)
    assert "is one of the images to judge" in str(result.exception)
