"""Lists of steps, stacked arrays, JSON, Parquet, and other libraries' dumps."""

import json
import pickle
import sys
import types
from collections import namedtuple

import numpy as np
import pandas as pd
import pytest
from stable_baselines3 import DQN
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.envs import FakeImageEnv
from stable_baselines3.common.vec_env import DummyVecEnv, VecFrameStack

from sb3_silfd import BC, Demonstrations, SILfD
from sb3_silfd.data.episode import Episode

CAR = "MountainCar-v0"
load = Demonstrations.load


@pytest.fixture
def transitions(played):
    """One dict a step, as HIL-SERL records them."""
    return [
        {
            "observations": e.observations[t],
            "actions": e.actions[t],
            "next_observations": e.observations[t + 1],
            "rewards": e.rewards[t],
            "masks": 1.0 - (e.terminated and t == len(e) - 1),
            "dones": t == len(e) - 1,
            "infos": {"succeed": True} if t else {},
        }
        for e in played
        for t in range(len(e))
    ]


def test_one_record_a_step(transitions, played, assert_same):
    transition = namedtuple("Transition", "state action next_state reward mask done info")
    batched = [{name: np.array([value]) for name, value in step.items()} for step in transitions]
    keyed = [{**s, **{name: {"state": s[name][None]} for name in ("observations", "next_observations")}} for s in transitions]
    nested = [transitions[start:stop] for start, stop in ((0, 122), (122, 322), (322, None))]
    as_tuples = (transition(*step.values()) for step in transitions)
    for source in (transitions, as_tuples, batched, keyed, nested, {"transitions": transitions}, pd.DataFrame(transitions)):
        assert_same(load(source, CAR), played)


def test_episodes_of_one_step_are_not_joined():
    snippet = Episode(np.zeros((1, 2)), np.ones(1), np.zeros(1))
    assert load([snippet, snippet], CAR).lengths.tolist() == [1, 1]


def test_steps_with_vector_actions_and_no_rewards():
    steps = [{"obs": np.float32([t, 0]), "action": np.float32([0.5, t]), "done": t == 2} for t in range(3)] * 2
    assert [episode.actions.shape for episode in load(steps)] == [(3, 2)] * 2


@pytest.mark.parametrize("style", ["lines", "array", "pretty", "episodes", "batches", "columns", "split"])
def test_json(style, transitions, played, tmp_path, assert_same):
    def dump(value, **kwargs):
        return json.dumps(value, default=lambda array: array.tolist(), **kwargs)

    episodes = [{"obs": e.observations, "actions": e.actions, "rewards": e.rewards} for e in played]
    log = pd.DataFrame(transitions).assign(eps_id=np.repeat([7, 8, 9], played.lengths))
    text = {
        "lines": "\ufeff" + "".join(dump(step) + "\r\n\n" for step in transitions),
        "columns": log.to_json(double_precision=15),
        "split": log.to_json(orient="split", double_precision=15),
        "array": dump(transitions),
        "pretty": dump({"env": CAR, "episodes": episodes}, indent=2),
        "episodes": "\n".join(map(dump, episodes)),
        "batches": "\n".join(dump(log[start : start + 150].to_dict("list")) for start in range(0, len(log), 150)),
    }[style]
    (tmp_path / "log.json").write_text(text, encoding="utf-8")
    for source in (tmp_path / "log.json", tmp_path):
        assert_same(load(source, CAR), played)


@pytest.mark.parametrize(
    "text, message",
    [
        ('{"obs": 1, "action": 0}\n{"obs": 2, "act', "expected JSON.*line 2"),
        ('{"obs": 1, "action": 0, "done": 1}\n[1]', "step 1: expected a dict"),
        ('{"obs": 1, "action": 0}\n{"obs": "n/a", "action": 0}', "observations: expected numbers, got text such as 'n/a'"),
        ('["log.jsonl"]', "Got str"),
        ('{"x": 1}\n{"x": 2}', "observations: expected them under a usual name"),
        ('{"obs": [1, 2], "action": 0}\n{"obs": [1], "action": 0}', "observations: expected rows of one shape"),
    ],
)
def test_bad_json_names_file_and_cause(text, message, tmp_path):
    (tmp_path / "log.jsonl").write_text(text)
    with pytest.raises(ValueError, match=rf"log\.jsonl: .*{message}"):
        load(tmp_path / "log.jsonl")


def test_parquet(transitions, frame, played, tmp_path, assert_same):
    pytest.importorskip("pyarrow")
    pd.DataFrame(transitions).drop(columns="infos").to_parquet(tmp_path / "cells.parquet", row_group_size=100)
    assert_same(load(tmp_path / "cells.parquet", CAR), played)
    with pytest.raises(ValueError, match="over the limit"):
        load(tmp_path / "cells.parquet", max_bytes=1000)
    episodes = [{"obs": {"both": e.observations.tolist()}, "action": e.actions, "reward": e.rewards} for e in played]
    pd.DataFrame(episodes).to_parquet(tmp_path / "episodes.parquet")
    assert_same(load(tmp_path / "episodes.parquet", CAR), played)
    (tmp_path / "shards").mkdir()
    for start in range(0, len(frame), 100):
        frame[start : start + 100].to_parquet(tmp_path / f"shards/part-{start}.parquet")
    assert_same(load(tmp_path / "shards", CAR), played, final_observations=False)


@pytest.mark.parametrize("marks", ["dones", "lengths", "mask", None])
@pytest.mark.parametrize("fill", [{"constant_values": 0}, {"mode": "edge"}])
def test_arrays_with_an_axis_of_episodes(marks, fill, played, assert_same):
    def stacked(arrays, width=200):
        return np.stack([np.pad(array, [(0, width - len(array)), *[(0, 0)] * (array.ndim - 1)], **fill) for array in arrays])

    source = {name: stacked(getattr(e, name)[: len(e)] for e in played) for name in ("observations", "actions", "rewards")}
    source |= {
        "dones": {"dones": stacked(np.arange(len(e)) == len(e) - 1 for e in played)},
        "lengths": {"lengths": played.lengths},
        "mask": {"mask": np.arange(200) < played.lengths[:, None]},
        None: {},
    }[marks]
    if marks is None and "mode" in fill:
        assert load(source, CAR).lengths.tolist() == [200] * 3
        return
    assert_same(load(source, CAR), played, final_observations=False)
    assert load(source).lengths.tolist() == played.lengths.tolist()
    source["observations"] = stacked((e.observations for e in played), 201)
    assert_same(load(source, CAR), played)


def test_lists_and_dicts_of_episodes(played, assert_same):
    names = ("observations", "actions", "rewards")
    assert_same(load({name: [getattr(episode, name) for episode in played] for name in names}, CAR), played)
    by_name = load({f"run {i}": {name: getattr(e, name) for name in names} for i, e in enumerate(played)}, CAR)
    assert_same(by_name, played)
    assert by_name.ids == ["run 0", "run 1", "run 2"]


def test_a_rollout_with_steps_first_is_refused():
    env, rows = make_vec_env("CartPole-v1", 4, seed=0), []
    obs = env.reset()
    for actions in np.random.default_rng(0).integers(2, size=(64, 4)):
        new, rewards, dones, _ = env.step(actions)
        rows.append((obs, actions, rewards, dones))
        obs = new
    rollout = dict(zip(("obs", "actions", "rewards", "dones"), map(np.array, zip(*rows, strict=True)), strict=True))
    with pytest.raises(ValueError, match=r"looks like \(steps, envs\)"):
        load(rollout, "CartPole-v1")
    for source in (
        [{k: v[:, i] for k, v in rollout.items()} for i in range(4)],
        {k: v.swapaxes(0, 1) for k, v in rollout.items()},
    ):
        demos = load(source, "CartPole-v1")
        assert (demos.n_steps, sum(episode.terminated for episode in demos)) == (256, rollout["dones"].sum())


@pytest.mark.parametrize("tuples", [False, True])
def test_d3rlpy_dumps(tuples, played, tmp_path, assert_same):
    with pytest.importorskip("h5py").File(tmp_path / "buffer.h5", "w") as file:
        file["columns"], file["num_episodes"], file["version"] = ["observations", "actions", "rewards", "terminated"], 3, "2.1"
        for i, e in enumerate(played):
            parts = {"_0": e.observations[:-1, :1], "_1": e.observations[:-1, 1:]} if tuples else {"": e.observations[:-1]}
            file.update({f"observations_{i}{suffix}": part for suffix, part in parts.items()})
            file.update(
                {f"actions_{i}": e.actions[:, None], f"rewards_{i}": e.rewards[:, None], f"terminated_{i}": e.terminated}
            )
    assert_same(load(tmp_path / "buffer.h5", CAR), played, final_observations=False)
    assert [episode.ending for episode in load(tmp_path / "buffer.h5")] == [episode.ending for episode in played]


def test_the_names_of_hdf5_groups_and_their_attributes(played, tmp_path):
    with pytest.importorskip("h5py").File(tmp_path / "demo.h5", "w") as file:
        for number, e in zip((1, 10, 2), played, strict=True):
            file.update(
                {f"demo_{number}/{k}": v for k, v in (("obs_x", e.observations), ("obs_a", e.observations), ("u", e.actions))}
            )
            file[f"demo_{number}"].attrs["operator"] = f"op{number}"
    demos = load(tmp_path / "demo.h5", columns={"actions": "u", "group": "operator"})
    assert (demos.ids, demos.groups) == (["demo_1", "demo_2", "demo_10"], ["op1", "op2", "op10"])
    assert set(demos[0].observations) == {"x", "a"}  # HDF5 sorts its names, so their order says nothing.


def test_columns_of_a_minari_dataset(shared_dir):
    pytest.importorskip("minari")
    path = shared_dir / "demo_files/minari/bitflip/dict-v0"
    whole, chosen = load(path), load(path, columns={"observations": ["desired_goal", "observation"], "group": "total_steps"})
    expected = np.hstack([whole[0].observations[key] for key in ("desired_goal", "observation")])
    np.testing.assert_equal(chosen[0].observations, expected)
    assert chosen.groups == [str(length) for length in whole.lengths]


@pytest.mark.parametrize(
    "make", [lambda: make_vec_env(CAR, seed=0), lambda: DummyVecEnv([lambda: FakeImageEnv(3, 36, 40, 3)])]
)
def test_a_buffer_recorded_under_frame_stacking(make):
    env = VecFrameStack(make(), 3)
    buffer = DQN("MlpPolicy", env, buffer_size=30, learning_starts=100, policy_kwargs={"net_arch": []}).learn(24).replay_buffer
    stored = buffer.observations[:24, 0]
    newest = stored[:, -2:] if stored.ndim == 2 else np.moveaxis(stored[:, -3:], 1, -1)
    np.testing.assert_equal(np.concatenate([episode.observations[:-1] for episode in load(buffer, env)]), newest)


def test_wider_rows_that_are_no_stacks_are_refused(flat):
    with pytest.raises(ValueError, match=r"expected rows of shape \(2,\)"):
        load({**flat, "observations": np.tile(flat["observations"], 2)}, CAR)


def test_bare_pairs_serve_cloning_only(flat):
    pairs = {name: flat[name] for name in ("observations", "actions")}
    assert not BC("MlpPolicy", CAR, demos={**pairs, "total_reward": 3}).demo_store.info["terminated"].any()
    assert load(pairs, CAR).n_steps == len(flat["actions"])
    shuffled = {**pairs, "rewards": flat["rewards"], "next_obs": flat["observations"][::-1]}
    for source in (pairs, {**pairs, "rewards": flat["rewards"]}, shuffled):
        assert BC("MlpPolicy", CAR, demos=source).demo_store.info["n_steps"].tolist() == [len(flat["actions"])]
        with pytest.raises(ValueError, match="rewards"):
            SILfD("MlpPolicy", CAR, demos=source)


def test_pickles_of_modules_that_are_gone(tmp_path, monkeypatch):
    with monkeypatch.context() as patch:
        for name in ("imitation.util.rollout", "gone"):
            patch.setitem(sys.modules, name, module := types.ModuleType(name))
            patch.setitem(sys.modules, name.partition(".")[0], module)
            module.Trajectory = namedtuple("Trajectory", "act obs rew", module=name)
            (tmp_path / f"{name}.pkl").write_bytes(
                pickle.dumps([module.Trajectory(np.ones(3), np.zeros((4, 2)), np.full(3, 2))])
            )
    episode = load(tmp_path / "imitation.util.rollout.pkl", allow_pickle=True)[0]
    assert (episode.actions.tolist(), episode.rewards.tolist(), episode.observations.shape) == ([1] * 3, [2] * 3, (4, 2))
    with pytest.raises(ValueError, match=r"gone\.pkl: it holds a gone\.Trajectory"):
        load(tmp_path / "gone.pkl", allow_pickle=True)
