"""How the command line shows errors, warnings, names and tables."""

import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager

import click

from hod_edge.errors import HodError

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device_option = click.option("--device", default="auto", help="auto, cpu or cuda.")


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show warnings and HodErrors as sentences, without source lines or tracebacks."""

    def show(message: Warning | str, *_: object, **__: object) -> None:
        click.echo(f"Warning: {printable_lines(str(message))}", err=True)

    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield
        except HodError as error:
            raise click.ClickException(printable(str(error))) from error


class PlainGroup(click.Group):
    """Runs its commands under `plain_messages`. In click 8.1, `with_resource` sees no errors."""

    def invoke(self, ctx: click.Context) -> object:
        with plain_messages():
            return super().invoke(ctx)


def printable(text: str) -> str:
    """Escape control characters, so that a file or class name cannot drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def print_table(rows: Sequence[Mapping[str, object]]) -> None:
    """Keys are the headings. The first column is set left and the others right."""
    headings = list(rows[0])
    cells = [headings, *([printable(_cell(row[key])) for key in headings] for row in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    for first, *rest in cells:
        click.echo("  ".join([first.ljust(widths[0]), *map(str.rjust, rest, widths[1:])]))


def _cell(value: object) -> str:
    if isinstance(value, float):
        return f"{value:,.0f}" if abs(value) >= 100 else f"{value:#.3g}"
    return str(value)
