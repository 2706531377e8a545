"""The command line. Each command's file adds its arguments, and describes its result in words.

The arguments go to the public function of the file's name, unless the file has a `run` of its own.
Nothing here imports PyTorch until a command runs.
"""

import json
import os
import signal
import sys
from collections.abc import Sequence
from contextlib import redirect_stdout, suppress
from importlib import import_module
from typing import Any, TextIO

import nearkin
from nearkin.addresses import without_passwords
from nearkin.cli import (
    audit,
    cluster,
    compress,
    demo,
    detect,
    distill,
    doctor,
    embed,
    evaluate,
    export,
    gallery,
    identify,
    inspect,
    report,
    search,
    serve,
    train,
    train_detector,
)
from nearkin.cli.common import add_json
from nearkin.cli.parser import Parser
from nearkin.errors import InputError, NearkinError, Stopped, not_utf_8
from nearkin.files import NO_ROOM
from nearkin.installation import explaining_missing_packages
from nearkin.progress import owning_console, printable, speaks
from nearkin.startup import importing_torch
from nearkin.version import __version__

_CLOSED_PIPE = 128 + 13  # as if by SIGPIPE, which Windows has no name for

_COMMANDS = {
    "demo": demo,
    "inspect": inspect,
    "train": train,
    "eval": evaluate,
    "embed": embed,
    "search": search,
    "gallery": gallery,
    "identify": identify,
    "serve": serve,
    "train-detector": train_detector,
    "detect": detect,
    "cluster": cluster,
    "audit": audit,
    "export": export,
    "distill": distill,
    "compress": compress,
    "report": report,
    "doctor": doctor,
}


def build_parser() -> Parser:
    parser = Parser(prog="nearkin", description="Train models that find the same thing again.")
    parser.introduce("nearkin demo", "nearkin train --help")
    parser.add_argument(
        "--version", action="version", version=f"nearkin {__version__}", help="Print the release."
    )
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        command = commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        module.add_arguments(command)
        add_json(command)
    return parser


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    try:
        try:
            return _run(vars(build_parser().parse_args(argv)))
        finally:  # also after --help, which exits
            _flush(sys.stdout)
    except BrokenPipeError:  # the reader has all that it wants, as `head` does
        return _CLOSED_PIPE
    except OSError as error:
        error.filename = "standard output"
        return _fail(_explain(error), 1)
    finally:
        with suppress(OSError):
            _flush(sys.stderr)


def _run(arguments: dict[str, Any]) -> int:
    command = _COMMANDS[arguments.pop("command")]
    as_json = arguments.pop("json", False)
    try:
        # Chatter must not break the JSON.
        with explaining_missing_packages(), owning_console(), redirect_stdout(sys.stderr):
            name = command.__name__.removeprefix("nearkin.cli.")
            with importing_torch():
                import_module(f"nearkin.workflows.{name}")
            run = command.run if hasattr(command, "run") else getattr(nearkin, name)
            result = run(**arguments)
    except KeyboardInterrupt:
        return _fail("Interrupted.", 128 + signal.SIGINT)
    except Stopped as stop:
        return _fail(str(stop), 128 + stop.signal_number)
    except InputError as error:
        return _fail(f"Error: {error}", 2)
    except UnicodeEncodeError as error:
        return _fail(f"Error: {not_utf_8(error)}", 2)
    except MemoryError:
        return _fail("Error: This machine ran out of memory. Use less data at a time.", 1)
    except NearkinError as error:
        return _fail(f"Error: {error}", 1)
    except OSError as error:
        return _fail(_explain(error), 1)
    if speaks() and sys.stdout is not None:
        text = json.dumps(result) if as_json else printable(command.describe(result))
        encoding = sys.stdout.encoding or "utf-8"  # a label must not crash an ASCII terminal
        print(text.encode(encoding, "backslashreplace").decode(encoding))
    return 0 if result.get("ok", True) else 1


def _explain(error: OSError) -> str:
    if error.errno not in NO_ROOM:
        return f"Error: {error}"
    place = error.filename or "the output, or a temporary file in TMPDIR"
    return f"Error: Cannot write {place}: {error.strerror}. Make room, or write to another disk."


def _fail(message: str, status: int) -> int:
    rank = f"[rank {os.environ['RANK']}] " if "RANK" in os.environ else ""
    with suppress(OSError):  # the status still tells
        print(rank + printable(without_passwords(message)), file=sys.stderr)
    return status


def _flush(stream: TextIO | None) -> None:
    """What cannot be written is dropped, or Python would try again as it exits, and complain."""
    if stream is None:  # it was closed before the program began
        return
    try:
        stream.flush()
    except OSError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), stream.fileno())
        raise
