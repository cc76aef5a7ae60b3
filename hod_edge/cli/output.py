"""How the command line shows errors, warnings, names and tables."""

import io
import os
import re
import sys
import warnings
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import click

from hod_edge.addresses import redacted
from hod_edge.errors import HodError

json_option = click.option("--json", "as_json", is_flag=True, help="Print JSON.")
device_option = click.option("--device", default="auto", help="auto, cpu or cuda.")


class _Results(io.FileIO):
    """stdout. The command ends at the first failed write: quietly, if the reader has gone."""

    failed = False

    def write(self, data: Any) -> int:
        try:
            return len(data) if self.failed else super().write(data)
        except OSError as error:
            self.failed = True  # or the flush at exit would fail again
            if isinstance(error, BrokenPipeError):
                raise SystemExit(1) from error
            raise click.ClickException(f"Cannot write the output: {error.strerror}.") from error


class _Messages(io.FileIO):
    """stderr. A message that cannot be written is no reason to stop the work."""

    def write(self, data: Any) -> int:
        with suppress(OSError):
            return super().write(data)
        return len(data)


def _guard_streams() -> None:
    """Keep a closed, broken or full stdout or stderr from ending in a traceback."""
    for name, kind in (("stdout", _Results), ("stderr", _Messages)):
        stream = getattr(sys, name)
        if stream is getattr(sys, f"__{name}__"):  # one that the caller has set is left alone
            raw = kind(stream.fileno(), "w", closefd=False) if stream else kind(os.devnull, "w")
            encoding = stream.encoding if stream else None
            buffer = io.BufferedWriter(raw)
            guarded = io.TextIOWrapper(buffer, encoding, "backslashreplace", line_buffering=True)
            setattr(sys, name, guarded)


@contextmanager
def plain_messages() -> Iterator[None]:
    """Show warnings and HodErrors as sentences, without source lines or tracebacks."""

    def show(message: Warning | str, *_: object, **__: object) -> None:
        click.echo(f"Warning: {printable_lines(str(message))}", err=True)

    _guard_streams()
    with warnings.catch_warnings():
        warnings.showwarning = show
        try:
            yield
        except HodError as error:
            raise click.ClickException(printable(str(error))) from error


class PlainGroup(click.Group):
    """Runs its commands under `plain_messages`. In click 8.1, `with_resource` sees no errors."""

    def main(self, *args: Any, **kwargs: Any) -> Any:
        _guard_streams()  # before --help and usage errors are printed
        return super().main(*args, **kwargs)

    def parse_args(self, ctx: click.Context, args: list[str]) -> list[str]:
        ctx.meta["typed"] = [re.sub(r"^--[\w-]+=", "", str(arg)) for arg in args]
        return super().parse_args(ctx, args)

    def invoke(self, ctx: click.Context) -> object:
        try:
            with plain_messages():
                return super().invoke(ctx)
        except click.ClickException as error:  # any of them may quote an address in the wrong place
            message = error.format_message()
            for typed in sorted(ctx.meta["typed"], key=len, reverse=True):
                if (shown := redacted(typed)) != typed:
                    for quoted in (typed, repr(typed)[1:-1], str(Path(typed))):
                        message = message.replace(quoted, shown)
            if message == error.format_message():
                raise
            if isinstance(error, click.UsageError):
                raise click.UsageError(message, error.ctx) from None
            raise click.ClickException(message) from None


def printable(text: str) -> str:
    """Escape control characters, so that a file or class name cannot drive the terminal."""
    return "".join(char if char.isprintable() else ascii(char)[1:-1] for char in text)


def printable_lines(text: str) -> str:
    return "\n".join(map(printable, text.split("\n")))


def print_headed(lines: Mapping[str, str]) -> None:
    for heading, text in lines.items():
        click.echo(printable(f"  {heading:<14}{text}"))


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
