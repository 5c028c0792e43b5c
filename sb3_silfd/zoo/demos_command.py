"""``sb3-silfd demos inspect``, ``convert`` and ``record``"""

import argparse
from collections.abc import Callable
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_silfd.data.env_info import EnvInfo
from sb3_silfd.data.options import PADDINGS
from sb3_silfd.data.readers.minari import write_minari
from sb3_silfd.data.summary import histogram, printable
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.utils.observations import n_rows
from sb3_silfd.zoo import record_command
from sb3_silfd.zoo.arguments import check_output, count, name_and_values
from sb3_silfd.zoo.launch import check_env


def add_reading_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the options of ``Demonstrations.load`` that say how to read a source."""
    parser.add_argument(
        "--columns",
        metavar="FIELD=NAME",
        type=_column,
        nargs="+",
        action="extend",
        help="the source's own names, as in observations=x,v actions=push; observations.goal=g for a key; step= to ignore one",
    )
    parser.add_argument("--clip-actions", action="store_const", const=True, help="clip actions to the env's bounds")
    parser.add_argument("--padding", choices=PADDINGS, help="which rows of an episode are not steps")
    parser.add_argument("--raw", action=argparse.BooleanOptionalAction, help="pass the data through the env's wrappers")
    parser.add_argument("--max-bytes", metavar="N", type=count, help="size limit (default: 8 GiB)")


def reading_arguments(args: argparse.Namespace) -> dict[str, Any]:
    """Those options of ``add_reading_arguments`` that were given, as plain keyword arguments of ``Demonstrations.load``."""
    arguments = {name: getattr(args, name) for name in ("clip_actions", "padding", "raw", "max_bytes")}
    for field, names in args.columns or ():
        columns = arguments.setdefault("columns", {})
        field, _, key = field.partition(".")
        if key and isinstance(columns.setdefault(field, {}), dict):
            columns[field][key] = names
        else:
            columns[field] = names
    return {name: value for name, value in arguments.items() if value is not None}


def _column(text: str) -> tuple[str, str | list[str] | None]:
    if text.endswith("="):
        return text[:-1], None
    field, names = name_and_values(text)
    return field, names[0] if len(names) == 1 else names


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-silfd demos", description="Inspect, convert or record demonstrations.")
    commands = parser.add_subparsers(required=True, metavar="{inspect,convert,record}")

    def command(function: Callable[[argparse.Namespace], None], env_required: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(function.__name__.lstrip("_"), help=function.__doc__, description=function.__doc__)
        sub.set_defaults(run=function)
        sub.add_argument("--env", metavar="ID", required=env_required, help="environment id, such as CartPole-v1")
        sub.add_argument("--gym-packages", metavar="MODULE", nargs="+", default=[], help="modules that register your envs")
        return sub

    inspect, convert, record = command(_inspect), command(_convert), command(record_command.record, env_required=True)
    for sub in (inspect, convert):
        sub.add_argument("sources", metavar="SOURCE", nargs="+", help="a file, a folder or a Minari id")
        sub.add_argument("--allow-pickle", action="store_true", help="read pickles, which can run any code")
        add_reading_arguments(sub)

    target = convert.add_mutually_exclusive_group(required=True)
    target.add_argument("-o", "--output", metavar="FILE", help="write this package's format, such as demos.npz")
    target.add_argument("--minari", metavar="ID", help="write a local Minari dataset, such as cartpole/mine-v0")

    record_command.add_arguments(record)
    for sub in (convert, record):
        sub.add_argument("--force", action="store_true", help="replace the output file if it exists")
    return parser


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    # The check imports the zoo and torch, which an env that is known already does not need
    if args.env and (args.gym_packages or args.env not in gym.registry):
        check_env(args.env, args.gym_packages)
    if getattr(args, "output", None):
        check_output(Path(args.output).expanduser(), args.force)
    args.run(args)


def _load(args: argparse.Namespace, env: str | None) -> Demonstrations:
    source = args.sources[0] if len(args.sources) == 1 else args.sources
    return Demonstrations.load(source, env, args.allow_pickle, **reading_arguments(args))


def _describe(demos: Demonstrations) -> None:
    print(demos)
    info = demos.env_info
    for name, space in (("Observation", info.observation_space), ("Action", info.action_space)):
        if space is not None:
            print(printable(f"{name} space: {' '.join(str(space).split())}"))
    if demos.has_rewards:
        print(f"Returns:\n{histogram(demos.returns)}")


def _inspect(args: argparse.Namespace) -> None:
    """Print what a source holds, and whether it fits the env."""
    try:
        demos = _load(args, args.env)
    except ValueError as error:
        if args.env is None:
            raise
        EnvInfo.of(args.env)
        _describe(_load(args, None))
        raise ValueError(f"They do not fit {args.env}: {error}") from error
    _describe(demos)
    if args.env:
        print(f"They fit {args.env}.")


def _convert(args: argparse.Namespace) -> None:
    """Write any source in this package's format, or as a Minari dataset."""
    demos = _load(args, args.env)
    print(demos)
    if args.output:
        demos.save(args.output)
        print(f"Wrote {args.output}")
        return
    print(f"Wrote {args.minari} to {write_minari(demos.recording, args.minari)}")
    if lacking := sum(n_rows(episode.observations) == len(episode) for episode in demos):
        print(f"{lacking} episodes lack their final observation, which Minari needs: the one before it is repeated.")
