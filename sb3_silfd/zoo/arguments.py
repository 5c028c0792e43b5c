"""Reading and checking the arguments that several commands share."""

import argparse
import os
from contextlib import suppress
from pathlib import Path


def name_and_values(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    if not (name and values):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE or NAME=VALUE,VALUE, got {text!r}")
    return name, values.split(",")


def count(text: str) -> int:
    with suppress(ValueError, OverflowError):
        if (number := int(float(text))) == float(text) and number > 0:
            return number
    raise argparse.ArgumentTypeError(f"expected a whole number above zero, got {text!r}")


def check_output(path: Path, force: bool) -> None:
    """Fail before the work, not after someone has played ten episodes."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file, such as {path / 'demos.npz'}.")
    if path.exists() and not force:
        raise FileExistsError(f"{path} exists. Choose another name, or replace it with --force.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise PermissionError(f"Cannot write into {folder}")


def add_run_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the flags that find a run as the zoo's ``enjoy`` does, and those that describe the env of a model outside one."""
    parser.add_argument("--env", metavar="ID", help="environment id (default: that of the model's run)")
    parser.add_argument("-f", "--folder", default="logs", help="log folder (default: logs)")
    parser.add_argument("--exp-id", metavar="N", type=int, default=0, help="which run (default: the latest)")
    which = parser.add_mutually_exclusive_group()
    which.add_argument("--load-best", action="store_true", help="the best model of that run, not its last")
    which.add_argument("--load-checkpoint", metavar="STEPS", help="a checkpoint of that run")
    parser.add_argument("--vecnormalize", metavar="FILE", help="the model's VecNormalize statistics, outside a run")
    parser.add_argument("--gym-packages", metavar="MODULE", nargs="+", default=[], help="modules that register your envs")
