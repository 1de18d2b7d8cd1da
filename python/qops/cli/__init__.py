"""The `qops` command.

Each command is a module with `configure(parser)`, `execute(arguments)`, which returns a report that
is ready for JSON, and `render(report)`, which yields the same report as lines of text.
"""

from __future__ import annotations

import argparse
import json
import os
import signal
import sys
from collections.abc import Sequence
from typing import NoReturn

import qops
from qops.cli import bench, compare, info, inspect, run
from qops.cli.text import printable

_COMMANDS = {"info": info, "inspect": inspect, "run": run, "bench": bench, "compare": compare}
_FAILURE, _USAGE, _SIGNALLED = 1, 2, 128
_EXPECTED_ERRORS = (ValueError, TypeError, OSError, MemoryError, ImportError)


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        _complain(f"{message} (see {self.prog} --help)")
        sys.exit(_USAGE)


def main(argv: Sequence[str] | None = None) -> int:
    """Run one command, and return the exit status."""
    arguments = _parse(sys.argv[1:] if argv is None else argv)
    command = _COMMANDS[arguments.command]
    try:
        report = command.execute(arguments)
        if arguments.json:
            _show(json.dumps(report, indent=2, allow_nan=False))
        else:
            _show("\n".join(map(printable, command.render(report))))
    except BrokenPipeError:
        return _SIGNALLED + signal.SIGPIPE
    except KeyboardInterrupt:
        return _SIGNALLED + signal.SIGINT
    except _EXPECTED_ERRORS as error:
        _complain(_explain(error))
        return _FAILURE
    if "error" in report:
        _complain(report["error"])
        return _FAILURE
    return 0


def _parse(argv: Sequence[str]) -> argparse.Namespace:
    parser = _Parser(prog="qops", description="Run, time and examine ONNX models on the CPU.")
    parser.add_argument("--version", action="version", version=f"qops {qops.__version__}")
    choices = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    parsers = {}
    for name, command in _COMMANDS.items():
        parsers[name] = choices.add_parser(name, help=command.__doc__, description=command.__doc__)
        command.configure(parsers[name])
        parsers[name].add_argument("--json", action="store_true", help="print the report as JSON")
    if not argv or argv[0] not in parsers:
        return parser.parse_args(argv)
    # Only a parser without subcommands lets options come between the file names.
    return parsers[argv[0]].parse_intermixed_args(argv[1:], argparse.Namespace(command=argv[0]))


def _show(text: str) -> None:
    if sys.stdout is None:
        raise OSError("cannot print the report: standard output is closed")
    encoding = sys.stdout.encoding
    try:
        print(text.encode(encoding, "backslashreplace").decode(encoding), flush=True)
    except OSError as error:
        # Python flushes stdout once more as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        error.filename = "standard output"
        raise


def _explain(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename and error.strerror:
        return f"{error.filename}: {error.strerror}"
    first, *details = str(error).split("\n  ")
    if len(details) > 1:
        return f"{first} {details[0]}; `qops inspect` lists them all"
    return " ".join(str(error).split()) or type(error).__name__


def _complain(message: str) -> None:
    print(f"qops: error: {printable(message)}", file=sys.stderr)
