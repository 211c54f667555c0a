"""The `tf-databuf` command. It parses arguments and prints; TensorFlow is imported on need."""

import argparse
import json
import os
import sys
from collections.abc import Sequence

import tf_databuf
from tf_databuf.cli import making, snapshots
from tf_databuf.cli.report import FAILED, MISTAKE, message_of
from tf_databuf.printing import escape

_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Runs the command, and gives its exit code."""
    arguments = _parser().parse_args(argv)
    os.environ.setdefault("TF_CPP_MIN_LOG_LEVEL", "3")
    try:
        report = arguments.run(arguments)
        if arguments.json:
            print(json.dumps(report.data, indent=2), flush=True)
        else:
            print(*(escape(line) for line in report.lines), sep="\n", flush=True)
        return report.exit_code
    except KeyboardInterrupt:
        return _INTERRUPTED
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # Python flushes at exit.
        return _PIPE_CLOSED
    except Exception as error:
        code = _exit_code_for(error)
        if code is None:
            raise
        message = message_of(error)
        if arguments.json:
            print(json.dumps({"error": message}))
        print("tf-databuf:", "\n".join(map(escape, message.split("\n"))), file=sys.stderr)
        return code


def _exit_code_for(error: Exception) -> int | None:
    """None for an error that only a fault in this package explains."""
    from tf_databuf._native import BuildError

    mistakes: tuple[type, ...] = (ValueError, FileNotFoundError, NotADirectoryError)
    mistakes += (IsADirectoryError, FileExistsError)
    failures: tuple[type, ...] = (OSError, ImportError, BuildError)
    if (tf := sys.modules.get("tensorflow")) is not None:
        mistakes += (tf.errors.NotFoundError, tf.errors.InvalidArgumentError)
        failures += (tf.errors.OpError,)
    if isinstance(error, mistakes):
        return MISTAKE
    return FAILED if isinstance(error, failures) else None


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="tf-databuf",
        description="Looks after tf_databuf's snapshots and checkpoints.",
        epilog="Exit codes: 0 success, 1 damage or another failure, 2 a wrong argument or path.",
    )
    parser.add_argument("--version", action="version", version=tf_databuf.__version__)
    commands = parser.add_subparsers(title="commands", metavar="COMMAND", required=True)
    for name, (run, add_arguments) in {**snapshots.COMMANDS, **making.COMMANDS}.items():
        command = commands.add_parser(name, help=run.__doc__, description=run.__doc__)
        add_arguments(command)
        command.add_argument("--json", action="store_true", help="print the result as JSON")
        command.set_defaults(run=run)
    return parser
