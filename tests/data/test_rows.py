"""Rows that are not steps, flags that end nothing, and step columns that disagree."""

import gymnasium as gym
import numpy as np
import pandas as pd
import pytest

from sb3_silfd import BC, Demonstrations

CAR = "MountainCar-v0"
load = Demonstrations.load


def padded(episode, action_at, reward_at, filler=0.0, one_hot=True):
    """A row for each observation, with Dreamer's and RLDS's names."""
    rows = np.arange(len(episode) + 1)
    actions = np.eye(3)[episode.actions] if one_hot else episode.actions
    at = {"first": 0, "last": len(episode)}
    return {
        "observation": episode.observations,
        "action": np.insert(actions, at[action_at], filler, axis=0),
        "reward": np.insert(episode.rewards, at[reward_at], filler),
        "is_first": rows == 0,
        "is_last": rows == rows[-1],
        "is_terminal": (rows == rows[-1]) & episode.terminated,
    }


def end_to_end(episodes):
    return {name: np.concatenate([episode[name] for episode in episodes]) for name in episodes[0]}


@pytest.mark.parametrize("places", [("first", "first"), ("last", "last"), ("last", "first")], ids=["Dreamer", "RLDS", "V3"])
@pytest.mark.parametrize("filler", [0.0, np.nan])
def test_filler_rows(places, filler, played, tmp_path, assert_same):
    episodes = [padded(episode, *places, filler) for episode in played]
    for index, arrays in enumerate(episodes):
        np.savez(tmp_path / f"{index}.npz", **arrays)
    steps = [
        {"steps": [dict(zip(arrays, row, strict=True)) for row in zip(*arrays.values(), strict=True)]} for arrays in episodes
    ]
    for source in (episodes, end_to_end(episodes), tmp_path, steps):
        assert_same(load(source, CAR), played)
    assert_same(load(load(episodes), CAR), played)


def test_a_discount_marks_filler_and_tells_the_ending(played, assert_same):
    episodes = [padded(episode, "first", "first") for episode in played]
    drq = [
        {**{name: e[name] for name in ("observation", "action", "reward")}, "discount": 1.0 - e["is_terminal"]}
        for e in episodes
    ]
    assert_same(load(drq, gym.make(CAR).unwrapped), played)


def test_a_log_whose_first_rows_are_blank(played, tmp_path, assert_same):
    arrays = end_to_end([padded(episode, "first", "first", np.nan) for episode in played])
    actions = np.where(arrays["is_first"], np.nan, np.nan_to_num(arrays["action"]).argmax(axis=1))
    log = pd.DataFrame(arrays["observation"].astype(float), columns=["obs_0", "obs_1"])
    log.assign(action=actions, reward=arrays["reward"], done=arrays["is_last"]).to_csv(tmp_path / "log.csv")
    assert_same(load(tmp_path / "log.csv", CAR), played)


@pytest.mark.parametrize("place", ["first", "last"])
def test_zeros_under_other_names_must_be_declared(place, played, assert_same):
    arrays = end_to_end([padded(episode, place, place, one_hot=False) for episode in played])
    plain = {"obs": arrays["observation"], "action": arrays["action"], "reward": arrays["reward"], "done": arrays["is_last"]}
    with pytest.raises(ValueError, match=f"padding='{place}'.*padding='none'"):
        load(plain)
    assert_same(load(load(plain, padding=place), CAR), played)
    assert_same(load(plain, CAR), played)  # 201 rows in an episode of at most 200 steps
    assert (load(plain, padding="none").lengths == played.lengths + 1).all()


def test_rlds_filler_that_is_not_zero(played, assert_same):
    episodes = [padded(episode, "last", "last", filler=7, one_hot=False) for episode in played]
    with pytest.raises(ValueError, match=r"as in RLDS.*padding='last'"):
        load(episodes, CAR)
    assert_same(load(episodes, CAR, padding="last"), played)


def test_real_steps_are_not_taken_for_filler():
    rows = np.arange(4)
    robot = {
        "observation": rows,
        "action": [0.5, 0.2, 0.1, 0.3],
        "reward": rows == 3,
        "is_first": rows == 0,
        "is_last": rows == 3,
    }
    assert load([robot])[0].actions.tolist() == robot["action"]
    at_rest = {**robot, "action": [0.0, 0.0, 0.1, 0.3]}
    with pytest.raises(ValueError, match="padding='none'"):
        load([at_rest])
    assert load([{"obs": rows, "action": at_rest["action"], "reward": robot["reward"]}] * 30).n_steps == 120


def vector_log(n_envs, sparse=False):
    env, rows = gym.make_vec(CAR, n_envs, vectorization_mode="sync"), []
    obs, _ = env.reset(seed=0)
    for _ in range(400):
        action = 2 * (obs[:, 1] >= 0)
        new, reward, terminated, truncated, _ = env.step(action)
        rows.append((np.arange(n_envs), obs, action, terminated * 1.0 if sparse else reward, new, terminated, truncated))
        obs = new
    names = ["env", "obs", "action", "reward", "next_obs", "terminated", "truncated"]
    return dict(zip(names, map(np.concatenate, zip(*rows, strict=True)), strict=True))


@pytest.mark.parametrize("n_envs", [1, 2])
@pytest.mark.parametrize("with_next", [True, False])
def test_reset_rows_of_vector_envs(n_envs, with_next, assert_same):
    expected = Demonstrations.record(CAR, lambda obs: 2 * int(obs[1] >= 0), 3, seed=0)
    dense, sparse = ({k: v for k, v in vector_log(n_envs, s).items() if with_next or k != "next_obs"} for s in (False, True))
    assert_same(load(dense, CAR)[:3], expected)
    assert all(episode.observations[0, 0] < -0.39 for episode in load(dense, CAR))
    with pytest.raises(ValueError, match="padding='reset'"):
        load(sparse, CAR)
    assert load(sparse, CAR, padding="reset").lengths[:3].tolist() == expected.lengths.tolist()


def test_a_sparse_log_without_reset_rows_is_left_alone(flat, played):
    flat |= {"rewards": flat["terminals"] * 1.0, "next_obs": np.roll(flat["observations"], -1, axis=0)}
    assert load(flat, CAR).lengths.tolist() == played.lengths.tolist()


@pytest.mark.parametrize("marker", ["timeouts", "episode", "step", "next_obs", None])
def test_flags_that_stay_on_near_the_goal(marker):
    t = np.arange(30) % 10
    near = np.isin(np.arange(30), [6, 7, 8, 9, 14, 15, 16])
    arrays = {"obs": t, "actions": t * 0, "rewards": near, "terminals": near}
    markers = {"timeouts": t == 9, "episode": np.arange(30) // 10, "step": t, "next_obs": t + 1}
    if marker is None:
        with pytest.raises(ValueError, match=r"would last one step.*columns=\{'episode'"):
            load(arrays)
    else:
        demos = load({**arrays, marker: markers[marker]})
        assert (demos.lengths.tolist(), demos.returns.tolist()) == ([10] * 3, [4, 3, 0])


def test_a_lone_flag_within_a_labelled_episode(frame, played):
    assert load(frame.assign(terminated=frame.step == 50)).lengths.tolist() == played.lengths.tolist()
    sessions = frame.drop(columns="step").assign(episode=frame.episode // 2)
    assert load(sessions).lengths.tolist() == played.lengths.tolist()


def test_true_episodes_of_one_step():
    hands = Demonstrations.record("Blackjack-v1", lambda obs: int(obs[0] < 14), 200, seed=0)
    ends = np.isin(np.arange(hands.n_steps), np.cumsum(hands.lengths) - 1)
    arrays = {
        name: np.concatenate([getattr(e, name)[: len(e)] for e in hands]) for name in ("observations", "actions", "rewards")
    }
    steps = np.concatenate([range(n) for n in hands.lengths])
    for marks in ({"terminated": ends, "truncated": ends & False}, {"done": ends, "step": steps}, {"step": steps}):
        assert load({**arrays, **marks}).lengths.tolist() == hands.lengths.tolist()


@pytest.mark.parametrize(
    "change",
    [
        lambda log: log.assign(step=log.step // 10),
        lambda log: log.assign(step=log.step // 10).drop(columns="episode"),
        lambda log: log.assign(step=log.step * 4),
        lambda log: log.assign(step=range(len(log))),
        lambda log: log.assign(step=0),
        lambda log: log.assign(step=1.7e9 + np.random.default_rng(0).exponential(0.1, len(log)).cumsum()),
        lambda log: log.assign(step=pd.date_range("2025-01-01", periods=len(log), freq="100ms", tz="Europe/Paris")),
        lambda log: pd.concat([log[:100], log[99:]]),
        lambda log: pd.concat([log[:100], log[60:]]),
        lambda log: pd.concat([log[:100], log[99:]]).drop(columns="episode"),
        lambda log: log.assign(episode=log.episode.where(log.step == 0)),
        lambda log: log.set_index(["episode", "step"]),
    ],
)
def test_step_columns_that_lose_nothing(change, frame, played, assert_same):
    assert_same(load(change(frame), CAR), played, final_observations=False)


@pytest.mark.parametrize("reward", [-1.0, 0.0, 1.0])
@pytest.mark.parametrize("lost, lengths", [(range(20, 70), [20, 52]), (range(70), [52])])
def test_lost_rows_leave_fragments_that_rank_last(lost, lengths, reward, frame, played, tmp_path):
    load(frame.assign(reward=reward + 500 * frame.terminated).drop(index=lost), CAR).save(tmp_path / "demos.npz")
    demos = load(tmp_path / "demos.npz", CAR)
    assert demos.lengths.tolist() == [*lengths, *played.lengths[1:]] and demos.ids == [0] * len(lengths) + [1, 2]
    assert all(episode.fragment and episode.ending == "cut off" for episode in demos[:-2])
    assert demos.scores[:-2].max() < demos.scores[-2:].min()


def test_a_model_ranks_fragments_last_too(frame):
    demos = load(frame.assign(reward=frame.terminated * 1.0).drop(index=range(20, 70)), CAR)
    scores = BC("MlpPolicy", CAR, demos=demos).demo_store.info["score"]
    assert demos.returns.tolist() == [0, 1, 0, 1] and scores[:2].max() < scores[2:].min()


def test_next_observations_show_lost_rows(frame, played):
    following = np.concatenate([episode.observations[1:] for episode in played])
    log = frame.drop(columns="step").assign(next_obs_0=following[:, 0], next_obs_1=following[:, 1])
    assert [episode.fragment for episode in load(log.drop(index=range(20, 70)))] == [True, True, False, False]


@pytest.mark.parametrize(
    "change",
    [lambda log: log.assign(step=log.step / 10).drop(index=range(20, 70)), lambda log: log.assign(step=log.step % 60)],
)
def test_a_clock_that_skips_or_wraps_is_refused(change, frame):
    with pytest.raises(ValueError, match=r"episode 0, row \d+, step: moves by.*columns=\{'step': None\}"):
        load(change(frame))
    assert len(load(change(frame), columns={"step": None})) == 3


@pytest.mark.parametrize(
    "names",
    [
        ("next.reward", "next.done", "next.truncated"),
        ("Reward (USD)", "is_terminated", "is_truncated"),
        ("step_reward", "episode_done", "TimeLimit.truncated"),
    ],
)
def test_other_names_for_rewards_and_flags(names, frame, played, assert_same):
    log = frame.drop(columns=["episode", "step"]).rename(
        columns=dict(zip(["reward", "terminated", "truncated"], names, strict=True))
    )
    assert_same(load(log, CAR), played, final_observations=False)


def test_other_marks_of_episode_ends(flat, played, assert_same):
    terminals, timeouts = flat.pop("terminals"), flat.pop("timeouts")
    ends, endless = terminals | timeouts, gym.make(CAR).unwrapped
    for marks, env in [
        ({"terminals": terminals, "episode_terminals": ends}, endless),
        ({"masks": 1.0 - terminals, "dones_float": ends * 1.0}, endless),
        ({"done": ends & False, "next": {"done": ends, "terminated": terminals}}, endless),
        ({"not_done": 1.0 - ends}, CAR),
        ({"traj_lengths": played.lengths}, CAR),
        ({"episode_ends": np.cumsum(played.lengths)}, CAR),
    ]:
        assert_same(load({**flat, **marks}, env), played, final_observations=False)


@pytest.mark.parametrize("field, name", [("reward", "shapedReward"), ("terminated", "task_done")])
def test_a_telling_name_is_not_passed_over(field, name, frame, played, assert_same):
    log = frame.rename(columns={field: name})
    with pytest.raises(ValueError, match=f"'{name}' may hold them.*columns="):
        load(log)
    assert_same(load(log, CAR, columns={field: name}), played, final_observations=False)
    assert len(load(log, columns={field: None})) == 3
