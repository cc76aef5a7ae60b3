import pytest
from click.testing import CliRunner


@pytest.fixture(scope="session")
def export():
    """Run `hod-edge export` with some arguments."""
    from hod_edge.cli.export import export
    from hod_edge.cli.output import PlainGroup

    main = PlainGroup(commands=[export])
    return lambda *arguments: CliRunner().invoke(main, ["export", *map(str, arguments)])


@pytest.fixture(scope="session")
def exported(export, tmp_path_factory):
    """The path of a model's exported graph, read-only."""
    folder, paths = tmp_path_factory.mktemp("exported"), {}

    def path(model, *frame):
        if (model, frame) not in paths:
            output = folder / f"{len(paths)}.onnx"
            result = export(model, "--output", output, *(["--frame", *frame] if frame else []))
            assert result.exit_code == 0, result.output
            paths[model, frame] = output
        return paths[model, frame]

    return path
