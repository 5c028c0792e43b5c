"""The flags, checks and messages that the subcommands share."""

import argparse
import difflib
import gc
import re
import sys
import textwrap
from collections.abc import Collection, Iterator, Sequence
from contextlib import AbstractContextManager, contextmanager, nullcontext
from importlib import import_module
from pathlib import Path
from typing import Any

import gymnasium as gym
from filelock import FileLock, Timeout

from sb3_silfd.zoo.algorithms import ALGORITHMS


@contextmanager
def substituted(owner: object, name: str, value: object) -> Iterator[None]:
    """Set an attribute for the length of a block."""
    original = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, original)


@contextmanager
def heavy_imports() -> Iterator[None]:
    """
    A block that imports torch. Its modules make many objects that last as long as the process.

    The garbage collector is kept from walking them again and again, which would add seconds to a command.
    """
    if "torch" in sys.modules or not gc.isenabled():
        yield
        return
    gc.disable()
    try:
        yield
    finally:
        gc.freeze()
        gc.enable()


def exclusive(path: Path, refusal: str) -> AbstractContextManager[object]:
    """Take a lock that the system frees if this process dies, or raise ``refusal`` if another process holds it."""
    try:
        return FileLock(path).acquire(timeout=0)
    except Timeout:
        raise ValueError(refusal) from None
    except NotImplementedError:  # some clusters' file systems have no locks
        return nullcontext()


def one_line(error: BaseException) -> str:
    """An exception as one line. Its type is named unless it is one that carries messages for the user."""
    message = textwrap.shorten(str(error), 1000, placeholder=" ...")
    if message and isinstance(error, ValueError | OSError | ImportError | AssertionError):
        return message
    return f"{type(error).__name__}: {message}"


def slug(text: str) -> str:
    """Text made fit for a file name."""
    return re.sub(r"[^\w.=-]+", "-", text)[:100]


def closest(word: object, known: Collection[str]) -> str | None:
    """The known word that ``word`` could be a misspelling of, if any."""
    by_lowercase = {candidate.lower(): candidate for candidate in known}
    matches = difflib.get_close_matches(str(word).lower(), by_lowercase, n=1, cutoff=0.7)
    return by_lowercase[matches[0]] if matches else None


def check_known(word: object, known: Collection[str], kind: str, where: str = "", otherwise: str = "") -> None:
    """
    Refuse a word that is not among the known ones, with a suggestion.

    :param kind: What the word is, such as ``"key"``
    :param where: Where it stands, such as ``"in sweep.yml"``
    :param otherwise: What to say when no known word is close; by default they are listed
    """
    if word not in known:
        match = closest(word, known)
        advice = f"Did you mean {match!r}?" if match else otherwise or f"Known: {', '.join(sorted(known))}."
        raise ValueError(f"Unknown {kind} {word!r} {where}".rstrip() + f". {advice}")


def selected(labels: Sequence[Sequence[str]], only: Sequence[str]) -> list[bool]:
    """
    Which rows ``--only`` keeps. Names of one kind add up, and names of different kinds narrow each other.

    :param labels: Each row's method, env and demo set. A row without a demo set belongs to all sets of its env.
    """
    kinds = [set(column) - {""} for column in zip(*labels, strict=True)]
    for name in only:
        check_known(name, set().union(*kinds), "name", "after --only")
    allowed = [kind.intersection(only) or kind for kind in kinds]
    kept = [all(label in names or not label for label, names in zip(row, allowed, strict=True)) for row in labels]
    if allowed[2] == kinds[2]:
        return kept
    envs = {env for _, env, demos in labels if demos in allowed[2]}
    return [keep and env in envs for keep, (_, env, _) in zip(kept, labels, strict=True)]


def check_env(env_id: str, gym_packages: Sequence[str], how: str = "with --gym-packages") -> None:
    """Import the packages that register envs, and refuse an id that is still unknown."""
    with heavy_imports():
        import_module("rl_zoo3.import_envs")
    for package in gym_packages:
        import_module(package)
    check_known(env_id, gym.registry, "env", otherwise=f"If it is your own, name its module {how}.")


def zoo_parser(command: str, description: str, zoo_flags: str) -> argparse.ArgumentParser:
    """
    A parser for the arguments that a launcher reads itself; ``parse_known_args`` leaves the rest to the zoo.

    :param zoo_flags: Help for the most used of the zoo's flags
    """
    parser = argparse.ArgumentParser(
        prog=f"sb3-silfd {command}",
        usage="%(prog)s --env ID [--algo NAME] [options]",
        description=description,
        epilog=f"every flag of RL Baselines3 Zoo works too, such as:{zoo_flags}",
        formatter_class=argparse.RawDescriptionHelpFormatter,
        allow_abbrev=False,
    )
    parser.add_argument("--env", metavar="ID", required=True, help="environment id, such as SILfD/Chain-v0")
    parser.add_argument(
        "--algo",
        metavar="NAME",
        default="silfd",
        type=str.lower,
        help=f"{', '.join(ALGORITHMS)}, or one of the zoo's, such as ppo (default: silfd)",
    )
    parser.add_argument("--gym-packages", metavar="MODULE", nargs="+", default=[], help="modules that register your envs")
    parser.add_argument("--zoo-help", action=_ZooHelp, nargs=0, const=command, help="list all of the zoo's flags")
    return parser


class _ZooHelp(argparse.Action):
    def __call__(self, *args: Any, **kwargs: Any) -> None:
        import_module("sb3_silfd.zoo.adapter").run_zoo_script(self.const, ["--help"])  # it imports torch
