"""``sb3-silfd demos record``"""

import argparse
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path
from typing import Any

import gymnasium as gym

from sb3_silfd.data.env_info import EnvInfo, opened
from sb3_silfd.data.episode import Episode
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.zoo.arguments import count, name_and_values


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write, such as demos.npz")
    player = parser.add_mutually_exclusive_group(required=True)
    player.add_argument("--model", metavar="FILE", help="a saved model of this package, SB3 or sb3-contrib")
    player.add_argument("--keyboard", action="store_true", help="play the env yourself")
    parser.add_argument("-n", "--n-episodes", metavar="N", type=count, default=10, help="default: 10")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--stochastic", action="store_true", help="sample the model's actions")
    parser.add_argument("--vecnormalize", metavar="FILE", help="the model's VecNormalize statistics, outside a zoo run")
    parser.add_argument("--keys", metavar="KEY=ACTION", type=name_and_values, nargs="+", help="as in left=0 right=2 none=1")
    parser.add_argument("--fps", type=count, help="steps a second at the keyboard (default: the env's)")


def record(args: argparse.Namespace) -> None:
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

    from sb3_silfd.acting.archives import load_model
    from sb3_silfd.acting.recording import run_episodes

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
