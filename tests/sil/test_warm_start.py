"""The default on tasks of the kinds that users bring: luck, odd ranges, added demonstrations and corrections."""

import gymnasium as gym
import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.env_util import make_vec_env

from demos.scripted import scripted_demos
from sb3_silfd import Demonstrations, SILfD
from sb3_silfd.sil.candidates import candidates
from tests.cue_env import Cue
from tests.scoring import evaluate

SHORT = {"n_steps": 256, "n_epochs": 4, "seed": 0}
INPUTS = np.linspace(-1, 1, 21, dtype=np.float32)


class Follow(gym.Env):
    """
    Each step shows a number from -1 to 1, and costs the distance between it and the action, as a part of the actions' range.

    :param luck: The spread of an income that no action changes. It is the second observation if ``shows_luck``.
    """

    observation_space = spaces.Box(-np.inf, np.inf, (2,))

    def __init__(self, low=-1, high=1, length=10, luck=0, shows_luck=False, heeds_seeds=True, shown=(-1, 1)):
        self.action_space = spaces.Box(low, high, (1,))
        self.length, self.luck, self.shows_luck, self.heeds_seeds, self.shown = length, luck, shows_luck, heeds_seeds, shown
        self.rng = np.random.default_rng(0)

    def reset(self, *, seed=None, options=None):
        if seed is not None and self.heeds_seeds:
            self.rng = np.random.default_rng(seed)
        self.t, self.income = 0, self.rng.normal(0, self.luck)
        return self.observe(), {}

    def observe(self):
        self.number = self.rng.uniform(*self.shown)
        return np.float32([self.number, self.income * self.shows_luck])

    def step(self, action):
        self.t += 1
        reward = self.income / self.length - abs(self.to_number(action[0]) - self.number)
        return self.observe(), float(reward), self.t == self.length, False, {}

    def to_number(self, action):
        return np.interp(action, [self.action_space.low[0], self.action_space.high[0]], [-1, 1])

    def demos(self, n_episodes, gain=1.0, noise=0.05):
        rng, bounds = np.random.default_rng(n_episodes), [self.action_space.low[0], self.action_space.high[0]]
        return Demonstrations.record(
            self, lambda obs: np.interp([gain * obs[0] + rng.normal(0, noise)], [-1, 1], bounds), n_episodes
        )

    def error(self, model, inputs=INPUTS):
        actions = model.predict(np.stack([inputs, 0 * inputs], axis=1), deterministic=True)[0]
        return np.abs(self.to_number(actions[:, 0]) - inputs).mean()


def as_dict(episode, **more):
    return {
        "observations": episode.observations,
        "actions": episode.actions,
        "rewards": episode.rewards,
        "terminated": True,
        **more,
    }


@pytest.mark.parametrize(("n_envs", "kwargs"), [(1, {}), (3, {}), (1, {"shows_luck": True, "heeds_seeds": False})])
def test_the_better_operator_is_imitated_whoever_was_luckier(n_envs, kwargs, tmp_path):
    task = Follow(luck=25, **kwargs)  # The other operator loses 2.5 an episode
    log = [as_dict(e, group=name) for name, part in (("good", task.demos(20)), ("fair", task.demos(60, 0.5))) for e in part]
    model = SILfD("MlpPolicy", make_vec_env(lambda: Follow(luck=25, **kwargs), n_envs), demos=log, **SHORT).learn(3000)
    assert task.error(model) < 0.15
    model.save(tmp_path / "model")
    report = SILfD.load(tmp_path / "model").demo_report()
    assert report.group_shares["good"] > 0.8 and str(report).splitlines()[1].split()[:2] == ["good", "20"]
    # Envs that raced from one seed have parted again.
    assert len({tuple(obs) for obs in model.env.reset()}) == (n_envs if task.heeds_seeds else 1)


def test_candidates_are_groups_only_where_there_are_groups():
    def names(demos, task):
        model = SILfD("MlpPolicy", task, demos=demos)
        return {each.name: each.chosen for each in candidates(model.demo_store, task.action_space, np.random.default_rng(0))}

    task = Follow(luck=25)
    assert set(names(task.demos(80), task)) == {"all", "best"}
    found = names(task.demos(20) + task.demos(60, 0.5), task)
    assert sorted(np.flatnonzero(found[name]).tolist() for name in ("group 1", "group 2")) == [[*range(20)], [*range(20, 80)]]
    slow = [
        {
            "observations": np.zeros((50, 2)),
            "actions": INPUTS[:, None].repeat(2, 0)[[*range(42), *[-1] * 8]],
            "rewards": np.ones(50),
        }
    ]
    assert set(names(slow, task)) == {"all", "all, with a lead"}


def test_the_race_ends_once_the_winner_is_clear_and_callbacks_see_it():
    class Count(BaseCallback):
        def _on_step(self):
            return True

        def _on_rollout_start(self):
            self.before_rollouts = self.n_calls, self.model.num_timesteps
            self._on_step = lambda: False

    callback = Count()
    SILfD("MlpPolicy", Follow(), demos=Follow().demos(10), **SHORT).learn(1e6, callback)
    assert 0 < callback.before_rollouts[0] == callback.before_rollouts[1] < 3000


@pytest.mark.parametrize("seed", range(3))
def test_demos_that_are_worse_than_no_skill_are_not_cloned(seed):
    demos = Demonstrations.record("CartPole-v1", lambda _: 0, 10, seed=seed)
    model = SILfD("MlpPolicy", "CartPole-v1", demos=demos, **{**SHORT, "seed": seed}).learn(1500)
    assert not model.demo_report().total_shares.any()


def test_the_range_of_the_actions_does_not_matter():
    def error(task):
        return task.error(SILfD("MlpPolicy", task, demos=task.demos(10, 0.5), **SHORT).learn(6000))

    assert error(Follow(0, 512)) < 0.13 and error(Follow(-0.01, 0.01)) < 0.13  # The demonstrator's is 0.26.


def test_narrow_demos_do_not_blind_the_policy():
    demos = Follow(length=1, shown=(0.79, 0.81)).demos(50, noise=0)
    assert Follow().error(SILfD("MlpPolicy", Follow(length=1), demos=demos, n_steps=512, seed=0).learn(8000)) < 0.2


def test_demos_with_rewards_on_another_scale_are_cloned():
    env = gym.wrappers.TransformReward(gym.make("MountainCar-v0"), lambda reward: reward / 10)
    model = SILfD("MlpPolicy", env, demos=scripted_demos("MountainCar-v0", 5), **SHORT).learn(1500)
    assert evaluate(model, "MountainCar-v0", 5) > -130


class Ledge(Follow):
    """It pays only if no action strays far."""

    def __init__(self, width):
        super().__init__(0, 20)
        self.width = width

    def step(self, action):
        obs, reward, *rest = super().step(action)
        self.is_on = (self.t == 1 or self.is_on) and reward > -self.width
        return obs, float(self.is_on and self.t == self.length), *rest


def test_the_noise_is_as_high_as_the_task_bears_unless_it_is_given():
    def noise(task, **kwargs):
        return SILfD("MlpPolicy", task, demos=task.demos(20), **SHORT, **kwargs).learn(1000).policy.log_std.exp().item()

    assert noise(Ledge(0.25)) < 10 * 0.25 and noise(Ledge(0.8)) > 10 * 0.3
    assert noise(Ledge(0.25), policy_kwargs={"log_std_init": 1}) == pytest.approx(np.e, rel=0.1)


@pytest.mark.parametrize("given", [False, True])
def test_noise_that_hides_every_reward_is_lowered_unless_it_is_given(given):
    task, loud = Ledge(0.25), np.log(10 * 0.4)
    kwargs = {"policy_kwargs": {"log_std_init": loud}} if given else {}
    model = SILfD("MlpPolicy", task, demos=task.demos(20), **SHORT, **kwargs).learn(1000)
    model.policy.log_std.data.fill_(loud)
    model.learn(4000, reset_num_timesteps=False)
    assert (np.mean([info["r"] for info in model.ep_info_buffer]) > 0.1) != given


def test_large_tasks_get_a_large_learner_unless_the_user_says_otherwise():
    env = gym.wrappers.TransformObservation(Follow(), lambda obs: obs.repeat(40), spaces.Box(-9, 9, (80,)))
    demos = Demonstrations.record(env, lambda obs: obs[:1], 1)
    fitted = SILfD("MlpPolicy", env, demos)
    assert (fitted.policy.net_arch, fitted.policy.activation_fn, fitted.batch_size) == ([256, 256], th.nn.ReLU, 256)
    given = SILfD("MlpPolicy", env, demos, batch_size=32, learning_rate=1e-3, policy_kwargs={"net_arch": [8]}, **SHORT).learn(
        300
    )
    assert (given.policy.net_arch, given.batch_size, given.target_kl) == ([8], 32, None)
    assert given.policy.optimizer.param_groups[0]["lr"] == 1e-3
    assert SILfD("MlpPolicy", Follow(), Follow().demos(1)).policy.net_arch == {"pi": [64, 64], "vf": [64, 64]}


@pytest.mark.parametrize("how", ["add_demos", "load"])
def test_new_demos_get_a_warm_start_and_known_ones_do_not(how, tmp_path):
    task = Follow()
    bad, good = task.demos(5, -1), task.demos(10)
    model = SILfD("MlpPolicy", task, demos=bad, **SHORT).learn(600)
    assert task.error(model) > 0.3
    if how == "load":
        model.save(tmp_path / "model")
        model = SILfD.load(tmp_path / "model", env=task, demos=good)
    else:
        model.add_demos(good)
    assert task.error(model.learn(600)) < 0.1
    model.save(tmp_path / "model")
    same = good if how == "load" else bad + good
    resumed = SILfD.load(tmp_path / "model", env=task, demos=same).learn(256)
    assert resumed.num_timesteps == 256


@pytest.mark.parametrize("rewards", [None, [-100.0]])
def test_trusted_pieces_overrule_older_demos_and_the_rewards(rewards):
    task = Follow()
    model = SILfD("MlpPolicy", task, demos=task.demos(30), **SHORT).learn(600)
    pieces = [{"observations": [[x, 0]] * 2, "actions": [[0.0]], "rewards": rewards} for x in np.linspace(0.7, 1, 30)]
    model.add_demos(pieces, trusted=True)
    model.learn(2000)
    assert abs(model.predict(np.float32([0.9, 0]), deterministic=True)[0][0]) < 0.25
    assert task.error(model, INPUTS[:12]) < 0.15
    assert model.demo_report().total_shares[30:].sum() > 0.2


@pytest.mark.parametrize("base", ["ppo", "a2c"])
def test_a_collapsed_policy_is_rolled_back(base):
    class Spoil(BaseCallback):
        def _on_step(self):
            if self.n_calls == 1500:
                self.model.policy.action_net.weight.detach().neg_()
            return True

    def final_return(**sil_kwargs):
        settings = {"base": base, "seed": 0, "n_steps": 64, "sil_kwargs": {"update_ratio": 0, **sil_kwargs}}
        model = SILfD("MlpPolicy", Cue(), demos=Cue().demos(), **settings).learn(1700, Spoil())
        return Demonstrations.record(Cue(), model, 10, seed=0).returns.mean()

    assert final_return() == 5 and final_return(rollback=False) < 3
