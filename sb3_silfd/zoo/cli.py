"""The ``sb3-silfd`` command. Each subcommand imports torch only after it has read its arguments."""

import argparse
import os
import signal
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib import import_module
from types import FrameType
from typing import NoReturn

from sb3_silfd import __version__
from sb3_silfd.zoo.launch import one_line, substituted

#: Subcommand: (module, function, summary)
COMMANDS = {
    "train": ("train_command", "main", "train an agent, resume it (--resume) or tune it (-optimize)"),
    "enjoy": ("play_command", "enjoy", "watch a trained agent"),
    "evaluate": ("evaluate_command", "main", "compare policies on the same starts, and with the demonstrations"),
    "export": ("export_command", "main", "write a trained policy as an ONNX file"),
    "record-video": ("play_command", "record_video", "film a trained agent"),
    "demos": ("demos_command", "main", "inspect, convert or record demonstrations"),
    "sweep": ("sweep_command", "main", "run methods x envs x demo sets x seeds from one YAML file"),
    "plot": ("plot_command", "main", "draw learning curves, final scores, or which demonstrations helped"),
}


class UsageError(Exception):
    """The command line is wrong."""


def _raise_usage_error(parser: argparse.ArgumentParser, message: str) -> NoReturn:
    raise UsageError(f"{message} (see --help)")


@contextmanager
def _sigterm_as_ctrl_c(received: list[int]) -> Iterator[None]:
    """Have the first SIGTERM do whatever Ctrl-C would do at that moment, and note it. Schedulers may send several."""

    def handle(signal_number: int, frame: FrameType | None) -> None:
        received.append(signal_number)
        if len(received) == 1:
            on_ctrl_c = signal.getsignal(signal.SIGINT)
            (on_ctrl_c if callable(on_ctrl_c) else signal.default_int_handler)(signal.SIGINT, frame)

    if threading.current_thread() is not threading.main_thread():  # only that one can handle signals
        yield
        return
    previous = signal.signal(signal.SIGTERM, handle)
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _dispatch(argv: Sequence[str]) -> int:
    parser = argparse.ArgumentParser(
        prog="sb3-silfd",
        usage="%(prog)s COMMAND [options]",
        description="Learn from imperfect demonstrations with Stable-Baselines3.\n\ncommands:\n"
        + "\n".join(f"  {name:<14}{summary}" for name, (_, _, summary) in COMMANDS.items()),
        epilog="try:  sb3-silfd train --algo silfd --env SILfD/Chain-v0 -P\n"
        "Each command has its own --help. Add --traceback to see where an error came from.",
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    parser.add_argument("command", metavar="COMMAND", choices=COMMANDS, help=argparse.SUPPRESS)
    module, function, _ = COMMANDS[parser.parse_args(argv[:1] or ["--help"]).command]
    # As under `python -m rl_zoo3.train`, envs, wrappers and configs may be modules of the working directory
    if os.getcwd() not in sys.path:
        sys.path.append(os.getcwd())
    return getattr(import_module(f"sb3_silfd.zoo.{module}"), function)(list(argv[1:])) or 0


def main(argv: Sequence[str] | None = None) -> int:
    """
    Run a subcommand. A failure prints one line.

    :param argv: The arguments; by default those of the process
    :return: The exit status: 0, 1 for a failure, 2 for a wrong command line, 130 when interrupted, 143 after SIGTERM
    """
    argv = sys.argv[1:] if argv is None else argv
    signals: list[int] = []
    try:
        # This reaches the zoo's parsers too, which would print forty lines of usage
        with substituted(argparse.ArgumentParser, "error", _raise_usage_error), _sigterm_as_ctrl_c(signals):
            status = _dispatch([argument for argument in argv if argument != "--traceback"])
        return 143 if signals else status
    except KeyboardInterrupt:
        print("sb3-silfd: interrupted", file=sys.stderr)
        return 143 if signals else 130
    except Exception as error:
        if "--traceback" in argv:
            raise
        print(f"sb3-silfd: error: {error if isinstance(error, UsageError) else one_line(error)}", file=sys.stderr)
        return 2 if isinstance(error, UsageError) else 1
