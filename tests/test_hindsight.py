import numpy as np
import pytest
from stable_baselines3 import HerReplayBuffer
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize
from stable_baselines3.her import GoalSelectionStrategy

from sb3_silfd import RLPD, DDPGfD, Demonstrations, DQfD
from sb3_silfd.replay.hindsight import Hindsight
from tests.goal_env import Reach

HER = {"replay_buffer_class": HerReplayBuffer, "batch_size": 64, "buffer_size": 100, "seed": 0}


def walk(discrete=False):
    """One episode through 0, 1, 2, 3 and 4, which never meets its goal."""
    return Demonstrations.record(Reach(discrete=discrete), lambda _: 1 if discrete else np.ones(1), 1, seed=0)


def test_relabelled_returns_by_hand():
    model = DDPGfD("MultiInputPolicy", Reach(), walk(), gamma=0.5, **HER)
    rows = np.arange(4).repeat(50)
    goals, (returns, discounts, next_obs) = Hindsight(1).relabel(model.env, model.replay_buffer, rows, [1, 3])
    distances = (goals[:, 0] - rows).astype(int)
    assert set(zip(rows, goals[:, 0], strict=True)) == {(row, goal) for goal in range(5) for row in range(goal)}
    # By the distance to the goal: each step pays -1 but the one that arrives, and the sum stops there.
    np.testing.assert_array_equal(returns, np.array([[0, 0, -1, -1, -1], [0, 0, -1, -1.5, -1.75]])[:, distances])
    np.testing.assert_array_equal(discounts, np.array([[0.5] * 5, [0, 0.5, 0.25, 0.125, 0.125]])[:, distances])
    np.testing.assert_array_equal(next_obs["observation"].reshape(2, -1), [rows + 1, rows + distances.clip(max=3)])
    np.testing.assert_array_equal(next_obs["desired_goal"].reshape(2, -1), [goals[:, 0]] * 2)
    assert (Hindsight(1, final=True).relabel(model.env, model.replay_buffer, rows, [1])[0] == 4).all()


def test_batches_hold_the_asked_share_of_new_goals_and_the_store_keeps_the_old():
    demos, seen = walk(), []
    kwargs = {"n_sampled_goal": 3, "goal_selection_strategy": GoalSelectionStrategy.FINAL}
    model = RLPD("MultiInputPolicy", Reach(), demos, n_critics=2, replay_buffer_kwargs=kwargs, **HER).learn(0)
    for network in (model.critic, model.critic_target):
        network.register_forward_pre_hook(lambda _, args: seen.append(args[0]["desired_goal"].numpy()))
    model.train(1, 2000)
    next_goals, goals = seen[:2]
    np.testing.assert_array_equal(goals, next_goals)
    assert np.mean(goals == 4) == pytest.approx(0.75, abs=0.03)
    assert (goals[goals != 4] == demos[0].observations["desired_goal"][0]).all()
    assert (model.demo_store.take("obs/desired_goal", np.arange(5)) != 4).all()


@pytest.mark.parametrize(
    ("algorithm", "kwargs", "loss"), [(DQfD, {"margin": 9}, "margin_loss"), (DDPGfD, {"bc_weight": 1}, "bc_loss")]
)
def test_an_action_is_not_imitated_for_a_goal_that_it_did_not_serve(algorithm, kwargs, loss):
    def imitation(n_goals):
        env, settings = Reach(discrete=algorithm is DQfD), {"replay_buffer_kwargs": {"n_sampled_goal": n_goals}, **HER}
        model = algorithm("MultiInputPolicy", env, walk(algorithm is DQfD), pretrain_steps=1, **settings, **kwargs)
        return model.learn(0).logger.name_to_value[f"train/{loss}"]

    assert imitation(1e9) == 0 < imitation(0)


def test_a_saved_model_goes_on_relabelling_under_vec_normalize(tmp_path):
    calls = []

    class Counted(Reach):
        def compute_reward(self, achieved_goal, desired_goal, info):
            calls.extend(desired_goal if desired_goal.ndim == 2 else ())
            return super().compute_reward(achieved_goal, desired_goal, info)

    DDPGfD("MultiInputPolicy", VecNormalize(make_vec_env(Reach)), walk(), **HER).save(tmp_path / "model")
    assert DDPGfD.load(tmp_path / "model").replay_buffer is None
    DDPGfD.load(tmp_path / "model", VecNormalize(make_vec_env(Counted, 2)), demos=walk()).learn(0).train(1, 512)
    assert set(np.concatenate(calls)) == {1, 2, 3, 4}


class Unpaid(Reach):
    compute_reward = property()


@pytest.mark.parametrize(
    ("env", "kwargs", "message"),
    [
        (lambda: "Pendulum-v1", {}, "Dict observations"),
        (Unpaid, {}, "needs an env with `compute_reward"),
        (lambda: VecFrameStack(make_vec_env(Reach), 2), {}, "stacked"),
        (Reach, {"goal_selection_strategy": "episode"}, '"future" or "final"'),
        (Reach, {"copy_info_dict": True}, "no infos"),
        (Reach, {"n_goals": 2}, "not n_goals"),
    ],
)
def test_what_cannot_be_relabelled_fails_in_the_constructor(env, kwargs, message):
    with pytest.raises(ValueError, match=message):
        RLPD("MlpPolicy" if env() == "Pendulum-v1" else "MultiInputPolicy", env(), replay_buffer_kwargs=kwargs, **HER)
