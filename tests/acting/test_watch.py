import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecEnvWrapper, VecExtractDictObs, VecNormalize

from sb3_silfd import SIL, DDPGfD, DecisionTransformer, Demonstrations, DQfD, SILfD
from tests.cue_env import Cue

SMALL = {"n_steps": 8, "batch_size": 8, "n_epochs": 1}


class Changing(VecEnvWrapper):
    """Edits one thing in place, from its third step on."""

    def __init__(self, venv, what):
        super().__init__(venv)
        self.what, self.n_calls = what, 0

    def reset(self):
        return self.venv.reset() + (self.what == "first observations")

    def step_async(self, actions):
        self.n_calls += 1
        self.venv.step_async((actions + 1) % 3 if self.what == "actions" else actions)

    def step_wait(self):
        obs, rewards, dones, infos = self.venv.step_wait()
        if self.n_calls >= 3 and self.what in (results := {"observations": obs, "rewards": rewards}):
            results[self.what] += 1
        return obs, rewards.astype(np.float64), dones, infos


@pytest.mark.parametrize("what", ["observations", "rewards", "actions"])
@pytest.mark.parametrize(("algorithm", "kwargs"), [(SILfD, SMALL), (DQfD, {"pretrain_steps": 0})])
def test_a_wrapper_that_changes_the_steps_is_refused(algorithm, kwargs, what):
    env = VecNormalize(Changing(make_vec_env(Cue), what))
    model = algorithm("MlpPolicy", env, Cue().demos(1), **kwargs)
    for _ in range(2):
        with pytest.raises(ValueError, match=f"Changing changes the env's {what}"):
            model.learn(8)
    assert SIL("MlpPolicy", env, **SMALL).learn(8).num_timesteps == 8


def test_its_owner_may_have_changed_the_demos_alike():
    env = Changing(make_vec_env(Cue), "rewards")
    env.applied_to_demos = True
    assert SILfD("MlpPolicy", env, Cue().demos(1), **SMALL).learn(8).num_timesteps == env.n_calls >= 8


def test_an_offline_model_sees_it_at_the_reset():
    with pytest.raises(ValueError, match="changes the env's observations"):
        DecisionTransformer("MlpPolicy", Changing(make_vec_env(Cue), "first observations"), Cue().demos(1)).learn(1)


def test_harmless_wrappers_work():
    env = Changing(make_vec_env(lambda: Cue(action="box")), None)
    model = DDPGfD("MlpPolicy", env, teachers=lambda _: [0, 0], n_teacher_episodes=1).learn(8)
    assert env.n_calls == model.num_timesteps == 8

    episode = Cue("dict").demos(1)[0]
    steps = {"observations": episode.observations["vector"], "actions": episode.actions, "rewards": episode.rewards}
    env = VecExtractDictObs(make_vec_env(lambda: Cue("dict")), "vector")
    assert SILfD("MlpPolicy", env, Demonstrations([steps]), **SMALL).learn(8).num_timesteps >= 8
