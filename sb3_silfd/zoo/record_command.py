"""``sb3-silfd demos record``"""

import argparse
from collections.abc import Callable
from contextlib import closing, suppress
from itertools import islice
from typing import TYPE_CHECKING, Any

from sb3_silfd.data.env_info import EnvInfo, opened
from sb3_silfd.data.episode import Episode
from sb3_silfd.demonstrations import Demonstrations
from sb3_silfd.zoo.arguments import count, name_and_values

if TYPE_CHECKING:
    from stable_baselines3.common.base_class import BaseAlgorithm

Keep = Callable[[Episode], None]


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("-o", "--output", metavar="FILE", required=True, help="the file to write, such as demos.npz")
    parser.add_argument("--model", metavar="FILE", help="a saved model of this package, SB3 or sb3-contrib")
    parser.add_argument("--keyboard", action="store_true", help="play yourself; with --model, take over while a key is held")
    parser.add_argument("-n", "--n-episodes", metavar="N", type=count, default=10, help="default: 10")
    parser.add_argument("--seed", type=int)
    parser.add_argument("--stochastic", action="store_true", help="sample the model's actions")
    parser.add_argument("--vecnormalize", metavar="FILE", help="the model's VecNormalize statistics, outside a zoo run")
    parser.add_argument("--keys", metavar="KEY=ACTION", type=name_and_values, nargs="+", help="as in left=0 right=2 none=1")
    parser.add_argument("--fps", type=count, help="steps a second at the keyboard (default: the env's)")
    parser.set_defaults(usage_error=parser.error)


def record(args: argparse.Namespace) -> None:
    """Record a saved model, a person at the keyboard, or a person's takeovers from a model. Ctrl-C keeps what is finished."""
    if not (args.model or args.keyboard):
        args.usage_error("one of the arguments --model --keyboard is required")
    episodes: list[Episode] = []
    kind = "takeover" if args.model and args.keyboard else "episode"

    def keep(episode: Episode) -> None:
        episodes.append(episode)
        print(
            f"Takeover {len(episodes)}:" if kind == "takeover" else f"{len(episodes)}/{args.n_episodes}:", episode, flush=True
        )

    window = {"render_mode": "rgb_array"} if args.keyboard else {}
    with closing(_model_env(args, **window)) if args.model else opened(args.env, **window) as env:
        env_info = EnvInfo.of(env)
        try:
            with suppress(KeyboardInterrupt):
                (_run_keyboard if args.keyboard else _run_model)(args, env, keep)
        finally:
            if episodes:
                Demonstrations(episodes, env_info).save(args.output)
                print(f"Wrote {len(episodes)} {kind}s to {args.output}")
    if not episodes:
        raise ValueError(f"No {kind} was finished, so nothing was written")
    if kind == "takeover":
        print(f"Learn from them with model.add_demos({args.output!r}, trusted=True)")


def _model_env(args: argparse.Namespace, **env_kwargs: Any) -> Any:

    from sb3_silfd.zoo.saved_models import SavedModel

    return SavedModel.at(args.model, args.env, args.vecnormalize).make_env(**env_kwargs)


def _load_model(args: argparse.Namespace) -> BaseAlgorithm:
    from stable_baselines3.common.utils import set_random_seed

    from sb3_silfd.acting.archives import load_model

    model = load_model(args.model)
    if args.seed is not None:
        set_random_seed(args.seed)
    return model


def _run_model(args: argparse.Namespace, env: Any, keep: Keep) -> None:
    from sb3_silfd.acting.recording import run_episodes

    for episode in islice(run_episodes(env, _load_model(args), args.seed, not args.stochastic), args.n_episodes):
        keep(episode)


def _run_keyboard(args: argparse.Namespace, env: Any, keep: Keep) -> None:
    from sb3_silfd.acting.keyboard import default_keys, play_episodes
    from sb3_silfd.acting.recording import first_env_driver

    driver = None
    if args.model:
        _, driver = first_env_driver(env, _load_model(args), not args.stochastic)
        env = env.unwrapped.envs[0]
    keys = {name: [float(value) for value in values] for name, values in args.keys} if args.keys else default_keys(env)
    if driver:
        keys.pop("none", None)
        print("The model plays while no key is held.")
    print("Keys:", ", ".join(f"{name} = {action}" for name, action in keys.items()) + ". Escape or Ctrl-C stops.")
    play_episodes(env, keys, keep, args.n_episodes, args.seed, args.fps, driver)
