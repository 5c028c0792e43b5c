"""The tasks of the SILfD paper and a task for memory, and the demonstrations that come with them."""

from importlib import import_module
from typing import TYPE_CHECKING

import gymnasium as gym

from sb3_silfd.utils.signatures import signature

if TYPE_CHECKING:
    from sb3_silfd.demonstrations import Demonstrations

#: For each task, the module whose ``make_demos`` gives its demonstrations
TASKS: dict[str, str] = {}


def _register(name: str, entry_point: str, demos: str, max_episode_steps: int | None = None, **kwargs: object) -> None:
    env_id = f"SILfD/{name}-v0"
    gym.register(env_id, entry_point=f"{__name__}.{entry_point}", max_episode_steps=max_episode_steps, kwargs=kwargs)
    TASKS[env_id] = f"{__name__}.{demos}"


_register("Chain", "chain:ChainEnv", "chain")
for _length in (10, 50, 200):
    _register(f"Corridor{_length}", "corridor:CorridorEnv", "corridor", length=_length)
_register("CartpoleSwingupSparse", "dmc:SparseControlEnv", "dmc", 1000, domain="cartpole", task="swingup")
_register("CheetahRunSparse", "dmc:SparseControlEnv", "dmc", 1000, domain="cheetah", task="run")
_register("WalkerRunSparse", "dmc:SparseControlEnv", "dmc", 1000, domain="walker", task="run")
_register("HopperHopSparse", "dmc:SparseControlEnv", "dmc", 1000, domain="hopper", task="hop")
_register("Pommerman", "pommerman.env:PommermanEnv", "pommerman.demos", variant=1)
_register("PommermanSmall", "pommerman.env:PommermanEnv", "pommerman.demos", variant=2)


def load_demos(env: str | gym.Env, n_good: int | None = None, n_useless: int | None = None) -> Demonstrations:
    """
    The demonstrations that come with a task.

    :param env: A ``SILfD/...`` id, or an env that ``gym.make`` made from one
    :param n_good: Episodes of the task's expert; by default as many as in the paper
    :param n_useless: Worthless episodes to dilute them with; by default 99 for Chain, 30 for Corridor, and none elsewhere
    """
    spec = None if isinstance(env, str) else env.unwrapped.spec
    env_id = spec.id if spec else str(env)
    if env_id not in TASKS:
        raise ValueError(f"No demonstrations come with {env_id}. They do with: {', '.join(TASKS)}")
    counts = {name: count for name, count in (("n_good", n_good), ("n_useless", n_useless)) if count is not None}
    for name, count in counts.items():
        if not isinstance(count, int) or count < 0:
            raise ValueError(f"{name} must be a whole number of episodes, 0 or more, not {count!r}")
    registered = gym.spec(env_id).kwargs
    given = spec.kwargs if spec else {}
    options = {name: value for name, value in given.items() if name != "render_mode" and value != registered.get(name)}
    make_demos = import_module(TASKS[env_id]).make_demos
    if unsupported := sorted(set(options) - set(signature(make_demos).parameters)):
        raise ValueError(f"No demonstrations come with {env_id} when {', '.join(unsupported)} is changed. Pass your own.")
    return make_demos(env_id, **counts, **options)
