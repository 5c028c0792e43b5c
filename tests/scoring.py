import numpy as np
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.evaluation import evaluate_policy


def evaluate(model, env_id, n_episodes, **env_kwargs):
    """The deterministic policy's mean return, from starts that training did not begin with."""
    env = make_vec_env(env_id, n_envs=min(n_episodes, 10), seed=10_000, env_kwargs=env_kwargs)
    return float(np.mean(evaluate_policy(model, env, n_episodes, return_episode_rewards=True)[0]))
