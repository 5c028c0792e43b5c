"""``sb3-silfd demos inspect``, ``convert`` and ``record``"""

import argparse
import os
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_silfd.data.env_info import EnvInfo, opened
from sb3_silfd.data.episode import Episode
from sb3_silfd.data.options import MAX_BYTES
from sb3_silfd.data.summary import histogram, printable
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.utils.observations import n_rows
from sb3_silfd.zoo.launch import check_env


def _pair(text: str) -> tuple[str, list[str]]:
    name, _, values = text.partition("=")
    if not (name and values):
        raise argparse.ArgumentTypeError(f"expected NAME=VALUE or NAME=VALUE,VALUE, got {text!r}")
    return name, values.split(",")


def _count(text: str) -> int:
    with suppress(ValueError, OverflowError):
        if (number := int(float(text))) == float(text) and number > 0:
            return number
    raise argparse.ArgumentTypeError(f"expected a whole number above zero, got {text!r}")


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(prog="sb3-silfd demos", description="Inspect, convert or record demonstrations.")
    commands = parser.add_subparsers(required=True, metavar="{inspect,convert,record}")

    def command(function: Callable[[argparse.Namespace], None], env_required: bool = False) -> argparse.ArgumentParser:
        sub = commands.add_parser(function.__name__.lstrip("_"), help=function.__doc__, description=function.__doc__)
        sub.set_defaults(run=function)
        sub.add_argument("--env", metavar="ID", required=env_required, help="environment id, such as CartPole-v1")
        sub.add_argument("--gym-packages", metavar="MODULE", nargs="+", default=[], help="modules that register your envs")
        return sub

    inspect, convert, record = command(_inspect), command(_convert), command(_record, env_required=True)
    for sub in (inspect, convert):
        sub.add_argument("sources", metavar="SOURCE", nargs="+", help="a file, a folder or a Minari id")
        sub.add_argument("--allow-pickle", action="store_true", help="read pickles, which can run any code")
        sub.add_argument(
            "--columns", metavar="FIELD=NAME", type=_pair, nargs="+", default=[], help="as in observations=x,v actions=push"
        )
        sub.add_argument("--max-bytes", metavar="N", type=_count, default=MAX_BYTES, help="size limit (default: 8 GiB)")

    target = convert.add_mutually_exclusive_group(required=True)
    target.add_argument("-o", "--output", metavar="FILE", help="write this package's format, such as demos.npz")
    target.add_argument("--minari", metavar="ID", help="write a local Minari dataset, such as cartpole/mine-v0")

    record.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write, such as demos.npz")
    player = record.add_mutually_exclusive_group(required=True)
    player.add_argument("--model", metavar="FILE", help="a saved model of this package, SB3 or sb3-contrib")
    player.add_argument("--keyboard", action="store_true", help="play the env yourself")
    record.add_argument("-n", "--n-episodes", metavar="N", type=_count, default=10, help="default: 10")
    record.add_argument("--seed", type=int)
    record.add_argument("--stochastic", action="store_true", help="sample the model's actions")
    record.add_argument("--vecnormalize", metavar="FILE", help="the model's VecNormalize statistics, outside a zoo run")
    record.add_argument("--keys", metavar="KEY=ACTION", type=_pair, nargs="+", help="as in left=0 right=2 none=1")
    record.add_argument("--fps", type=_count, help="steps a second at the keyboard (default: the env's)")
    for sub in (convert, record):
        sub.add_argument("--force", action="store_true", help="replace the output file if it exists")
    return parser


def main(argv: list[str]) -> None:
    args = _parser().parse_args(argv)
    # The check imports the zoo and torch, which an env that is known already does not need
    if args.env and (args.gym_packages or args.env not in gym.registry):
        check_env(args.env, args.gym_packages)
    if getattr(args, "output", None):
        _check_output(Path(args.output).expanduser(), args.force)
    args.run(args)


def _check_output(path: Path, force: bool) -> None:
    """Fail before the work, not after someone has played ten episodes."""
    if path.is_dir():
        raise IsADirectoryError(f"{path} is a folder. Name a file, such as {path / 'demos.npz'}.")
    if path.exists() and not force:
        raise FileExistsError(f"{path} exists. Choose another name, or replace it with --force.")
    folder = next(parent for parent in path.absolute().parents if parent.exists())
    if not (folder.is_dir() and os.access(folder, os.W_OK)):
        raise PermissionError(f"Cannot write into {folder}")


def _load(args: argparse.Namespace, env: str | None) -> Demonstrations:
    source = args.sources[0] if len(args.sources) == 1 else args.sources
    columns = {field: names[0] if len(names) == 1 else names for field, names in args.columns}
    return Demonstrations.load(source, env, args.allow_pickle, columns=columns, max_bytes=args.max_bytes)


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
    from sb3_silfd.data.readers.minari import write_minari

    print(f"Wrote {args.minari} to {write_minari(demos, args.minari)}")
    if lacking := sum(n_rows(episode.observations) == len(episode) for episode in demos):
        print(f"{lacking} episodes lack their final observation, which Minari needs: the one before it is repeated.")


def _record(args: argparse.Namespace) -> None:
    """Record a saved model, or a person at the keyboard. Ctrl-C keeps the finished episodes."""
    episodes: list[Episode] = []

    def keep(episode: Episode) -> bool:
        episodes.append(episode)
        print(f"{len(episodes)}/{args.n_episodes}: {episode}", flush=True)
        return len(episodes) < args.n_episodes

    with opened(args.env, render_mode="rgb_array") if args.keyboard else closing(_model_env(args)) as env:
        env_info = EnvInfo.of(env)
        try:
            with suppress(KeyboardInterrupt):
                (_run_keyboard if args.keyboard else _run_model)(args, env, keep)
        finally:
            if episodes:
                Demonstrations(episodes, env_info).save(args.output)
                print(f"Wrote {len(episodes)} episodes to {args.output}")
    if not episodes:
        raise ValueError("No episode was finished, so nothing was written")


def _run_keyboard(args: argparse.Namespace, env: gym.Env, keep: Callable[[Episode], bool]) -> None:
    from sb3_silfd.acting.keyboard import default_keys, play_episodes

    keys = {name: [float(value) for value in values] for name, values in args.keys} if args.keys else default_keys(env)
    print("Keys:", ", ".join(f"{name} = {action}" for name, action in keys.items()) + ". Escape or Ctrl-C stops.")
    play_episodes(env, keys, keep, args.seed, args.fps)


def _run_model(args: argparse.Namespace, env: Any, keep: Callable[[Episode], bool]) -> None:
    from stable_baselines3.common.utils import set_random_seed

    from sb3_silfd.acting.recording import run_episodes
    from sb3_silfd.common.algorithm import load_model

    model = load_model(args.model)
    if args.seed is not None:
        set_random_seed(args.seed)
    all(map(keep, run_episodes(env, model, args.seed, not args.stochastic)))


def _model_env(args: argparse.Namespace) -> Any:
    """The env as the model knew it: that of its zoo run, with the wrappers and statistics, if it lies in one."""
    import yaml
    from rl_zoo3.utils import create_test_env, get_saved_hyperparams
    from stable_baselines3.common.vec_env import VecNormalize

    folder = Path(args.model).absolute().parent
    runs = [path.parent for path in folder.glob("*/config.yml") if path.with_name("args.yml").exists()]
    if len(runs) > 1:
        raise ValueError(f"Cannot tell which run {args.model} belongs to: {', '.join(map(str, runs))}")
    if not (runs or args.vecnormalize) and (statistics := sorted(folder.glob("*[vV]ec*[nN]orm*.pkl"))):
        raise ValueError(
            f"If {statistics[0]} belongs to the model, pass it with --vecnormalize; if not, move the model away from it"
        )
    hyperparams: dict[str, Any] = {}
    stats_path = env_kwargs = None
    if runs and args.vecnormalize:
        raise ValueError(f"{args.model} lies in a zoo run, which has its own statistics: leave out --vecnormalize")
    if runs:
        hyperparams, stats_path = get_saved_hyperparams(str(runs[0]), test_mode=True)
        # The zoo writes Python objects here. The run is trusted as its model is, which holds pickles.
        run_args = yaml.load((runs[0] / "args.yml").read_text(), yaml.UnsafeLoader)
        env_kwargs = run_args.get("env_kwargs") or hyperparams.get("env_kwargs")
    env = create_test_env(args.env, 1, stats_path, should_render=False, hyperparams=hyperparams, env_kwargs=env_kwargs)
    return VecNormalize.load(args.vecnormalize, env) if args.vecnormalize else env
