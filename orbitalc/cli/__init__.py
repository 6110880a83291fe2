"""The command line. Nothing heavy is imported until a command runs."""

from __future__ import annotations

import io
import signal
import sys
import warnings

import click

import orbitalc
from orbitalc.cli import attacking, compiling, learning, studies
from orbitalc.text import printable

_COMMANDS = [
    compiling.compile_command,
    compiling.inspect_command,
    compiling.verify_command,
    compiling.bench_command,
    compiling.targets_command,
    learning.train_command,
    learning.predict_command,
    attacking.evaluate_command,
    studies.search_command,
    studies.study_command,
]


@click.group(commands=_COMMANDS, context_settings={"help_option_names": ["-h", "--help"]})
@click.version_option(orbitalc.__version__, prog_name="orbitalc")
def commands() -> None:
    """A compiler for EEG decoders."""


def main() -> None:
    warnings.formatwarning = lambda message, *_, **__: _line(f"warning: {message}") + "\n"
    if isinstance(sys.stdout, io.TextIOWrapper):  # a name may have letters that the terminal lacks
        sys.stdout.reconfigure(errors="backslashreplace")
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # cleans up as Ctrl-C does
    try:
        commands.main(prog_name="orbitalc", standalone_mode=False)
    except click.ClickException as error:
        if len(sys.argv) == 1:
            error.show()
            sys.exit(2)
        _fail(error.format_message(), 2)
    except click.Abort:
        _fail("interrupted", 130)
    except orbitalc.OrbitalcError as error:
        _fail(str(error), error.exit_code)
    except (OSError, MemoryError) as error:
        _fail(str(error) or "out of memory", 2)


def _line(message: str) -> str:
    return f"orbitalc: {printable(' '.join(message.splitlines()))}"


def _fail(message: str, code: int) -> None:
    click.echo(_line(message), err=True)
    sys.exit(code)
