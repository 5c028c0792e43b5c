import json
import pickle
import sys
import tracemalloc
import zipfile
from dataclasses import replace

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.buffers import DictReplayBuffer, ReplayBuffer

from sb3_silfd import Demonstrations

CAR = "MountainCar-v0"
load = Demonstrations.load


def write_hdf5(path, arrays):
    with pytest.importorskip("h5py").File(path, "w") as file:
        for name, array in arrays.items():
            file[name] = array
    return path


def without(arrays, *names):
    return {name: array for name, array in arrays.items() if name not in names}


@pytest.mark.parametrize("kind", ["dict", "npz", "hdf5"])
def test_flat_arrays(kind, flat, played, tmp_path, assert_same):
    source = flat
    if kind == "npz":
        np.savez_compressed(source := tmp_path / "flat.npz", infos=np.array([{}]), **flat)
    elif kind == "hdf5":
        source = write_hdf5(tmp_path / "flat.hdf5", {**flat, "metadata/algorithm": "scripted", "infos/qpos": [1.0]})
    assert_same(load(source, CAR), played, final_observations=False)


def test_flat_data_that_stops_short_ends_in_a_cut_off_episode(flat):
    demos = load({name: array[:-80] for name, array in flat.items()}, CAR)
    assert demos[2].ending == "cut off" and demos.returns.argmax() == 2 and demos.scores.argmax() == 0


@pytest.mark.parametrize("flags", ["dones", "terminals only", "done and timeouts"])
def test_flags_that_confuse_the_endings(flags, flat, played, assert_same):
    done = flat["terminals"] | flat["timeouts"]
    given = {
        "dones": {"Dones": done.astype(float)[:, None]},
        "terminals only": {"terminals": flat["terminals"]},
        "done and timeouts": {"terminals": done, "timeouts": flat["timeouts"]},
    }[flags]
    assert_same(load({**without(flat, "terminals", "timeouts"), **given}, CAR), played, final_observations=False)


def test_final_observations(flat, played, assert_same):
    following = np.concatenate([episode.observations[1:] for episode in played])
    assert_same(load({**flat, "next_observations": following}, CAR), played)
    assert_same(load({**flat, "observations": np.concatenate([episode.observations for episode in played])}, CAR), played)
    shifted = np.roll(flat["observations"], -1, axis=0)
    assert_same(load({**flat, "next_observations": shifted}, CAR), played, final_observations=False)
    assert_same(load({**without(flat, "timeouts"), "next_obs": following}, CAR), played)


def test_shuffled_transitions_are_refused(flat, played):
    flat["next_observations"] = np.concatenate([episode.observations[1:] for episode in played])
    order = np.random.default_rng(0).permutation(played.n_steps)
    with pytest.raises(ValueError, match="Shuffled"):
        load({name: array[order] for name, array in flat.items()})


@pytest.mark.parametrize("false_flags", [True, False])
def test_no_boundaries(false_flags, flat, tmp_path):
    steps = without(flat, "terminals", "timeouts") | ({"terminals": np.zeros_like(flat["terminals"])} if false_flags else {})
    np.savez(tmp_path / "all.npz", **steps)
    for source in (steps, tmp_path / "all.npz", tmp_path):
        with pytest.raises(ValueError, match="no episode boundaries"):
            load(source, CAR)
    assert len(load([steps])) == 1


def test_stable_baselines_2(flat, played, tmp_path, assert_same):
    arrays = {"obs": flat["observations"], "actions": flat["actions"][:, None], "rewards": flat["rewards"][:, None]}
    arrays["episode_starts"] = np.roll(flat["terminals"] | flat["timeouts"], 1)
    np.savez(tmp_path / "expert.npz", episode_returns=played.returns, **arrays)
    assert_same(load(tmp_path / "expert.npz", CAR), played, final_observations=False)
    assert load(arrays, CAR)[2].ending == "cut off"


def test_stable_baselines_2_images(tmp_path):
    frames = np.random.default_rng(0).integers(256, size=(2, 4, 5, 4), dtype=np.uint8)
    (tmp_path / "recorded_images").mkdir()
    for index, frame in enumerate(frames):
        pytest.importorskip("PIL.Image").fromarray(frame[..., [2, 1, 0, 3]]).save(tmp_path / f"recorded_images/{index}.png")
    paths = [f"old/place/recorded_images/{index}.png" for index in range(2)]
    np.savez(tmp_path / "expert.npz", obs=paths, actions=[[0], [1]], episode_starts=[True, False], episode_returns=[0.0])
    np.testing.assert_equal(load(tmp_path / "expert.npz")[0].observations, frames)


def test_robomimic(played, tmp_path, assert_same):
    arrays = {"mask/train": [b"demo_2"]}
    for number, episode in zip((2, 9, 10), played, strict=True):
        fields = {"actions": episode.actions, "rewards": episode.rewards, "states": np.zeros(0)}
        fields["dones"] = (np.arange(len(episode)) >= len(episode) - 2) * episode.terminated
        for name, rows in (("obs", episode.observations[:-1]), ("next_obs", episode.observations[1:])):
            fields |= {f"{name}/x": rows[:, :1], f"{name}/speed": rows[:, 1:]}
        arrays |= {f"data/demo_{number}/{name}": array for name, array in fields.items()}
    path = write_hdf5(tmp_path / "demo.hdf5", arrays)
    assert set(load(path)[0].observations) == {"x", "speed"}
    assert_same(load(path, CAR), played)
    assert_same(load(path, CAR, columns={"observations": ["obs/x", "obs/speed"]}), played)
    assert_same(load(path, CAR, columns={"observations": ["x", "speed"]}), played)


def test_imitation_npz(played, tmp_path, assert_same):
    arrays = {
        name: np.concatenate([getattr(episode, field) for episode in played])
        for name, field in (("obs", "observations"), ("acts", "actions"), ("rews", "rewards"))
    }
    np.savez(
        tmp_path / "final.npz", infos=np.array([{}]), terminal=[True] * 3, indices=np.cumsum(played.lengths)[:-1], **arrays
    )
    assert_same(load(tmp_path / "final.npz", CAR), played)


def write_imitation_folder(folder, demos):
    pyarrow = pytest.importorskip("pyarrow")
    folder.mkdir()
    (folder / "state.json").write_text(json.dumps({"_data_files": [{"filename": f"{shard}.arrow"} for shard in range(2)]}))
    for shard, part in enumerate((demos[:1], demos[1:])):
        rows = [{"obs": episode.observations.tolist(), "acts": episode.actions.tolist(), "terminal": True} for episode in part]
        table = pyarrow.Table.from_pylist(rows)
        with pyarrow.ipc.new_stream(folder / f"{shard}.arrow", table.schema) as stream:
            stream.write_table(table, max_chunksize=1)
    return folder


def test_imitation_folder(played, tmp_path, assert_same):
    folder = write_imitation_folder(tmp_path / "rollouts", played)
    assert_same(load(folder, CAR), played.without_rewards())
    assert_same(load(tmp_path, CAR), played.without_rewards())
    (folder / "1.arrow").write_bytes((folder / "1.arrow").read_bytes()[:-8])
    with pytest.raises(ValueError, match="rollouts: truncated"):
        load(folder)


def test_imitation_objects(played, tmp_path, monkeypatch, assert_same):
    types = pytest.importorskip("imitation.data.types")
    trajectories = [
        types.TrajectoryWithRew(e.observations.copy(), e.actions.copy(), None, True, e.rewards.copy()) for e in played
    ]
    assert_same(load(trajectories, CAR), played)
    assert_same(load(pytest.importorskip("imitation.data.rollout").flatten_trajectories_with_rew(trajectories), CAR), played)
    fragment = load(types.Trajectory(types.DictObs({"a": np.zeros(3)}), np.zeros(2), None, False))[0]
    assert fragment.ending == "cut off" and list(fragment.observations) == ["a"]
    (tmp_path / "old.pkl").write_bytes(pickle.dumps(trajectories))
    monkeypatch.setitem(sys.modules, "imitation.data.types", None)
    assert_same(load(tmp_path / "old.pkl", CAR, allow_pickle=True), played)


@pytest.mark.parametrize("data_format", ["hdf5", "arrow"])
@pytest.mark.filterwarnings("ignore::UserWarning")
def test_minari(data_format, tmp_path, monkeypatch, assert_same):
    minari = pytest.importorskip("minari")
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path))
    taxi = next(name for name in gym.registry if name.startswith("Taxi"))
    env = gym.make(taxi, max_episode_steps=9)
    recorded = Demonstrations.record(env, lambda _: env.action_space.sample(), 3, seed=0)
    buffers = [
        minari.data_collector.EpisodeBuffer(
            observations=episode.observations,
            actions=episode.actions,
            rewards=episode.rewards.astype(int),
            terminations=np.zeros(9, bool),
            truncations=np.arange(9) == 8,
            infos={"action_mask": np.array([env.unwrapped.action_mask(state) for state in episode.observations])},
        )
        for episode in recorded
    ]
    dataset = minari.create_dataset_from_buffers("taxi/random-v0", buffers, env, data_format=data_format)
    assert not recorded[0].action_masks.all()
    for source in ("taxi/random-v0", tmp_path / "taxi/random-v0", tmp_path / "taxi/random-v0/data", dataset, list(dataset)):
        assert_same(load(source, taxi), recorded)
    assert_same(load(dataset.filter_episodes(lambda episode: episode.id == 1)), recorded[1:2])
    with pytest.raises(ValueError, match="over the limit of 100"):
        load("taxi/random-v0", max_bytes=100)
    with pytest.raises(FileNotFoundError, match="minari download taxi/other-v0"):
        load("taxi/other-v0")


def counting_buffer(n_added, size, dict_observations=False, **kwargs):
    """Two envs with episodes of 4 steps; env 0 terminates, env 1 times out. An observation is 100 * env + step."""
    box = spaces.Box(-1000, 1000, (1,))
    buffer_class, space = (DictReplayBuffer, spaces.Dict(a=box)) if dict_observations else (ReplayBuffer, box)
    buffer = buffer_class(2 * size, space, spaces.Box(0, 10, (1,)), n_envs=2, **kwargs)
    for step in range(n_added):
        done = step % 4 == 3
        pair = [np.array([[step], [100 + step]]) + lag for lag in (0, 0.5 if done else 1)]
        pair = [{"a": rows} for rows in pair] if dict_observations else pair
        buffer.add(*pair, np.full((2, 1), 0.5), np.full(2, -1), np.full(2, done), [{}, {"TimeLimit.truncated": done}])
    return buffer


@pytest.mark.parametrize("dict_observations", [False, True])
def test_replay_buffer(dict_observations):
    demos = load(counting_buffer(6, 20, dict_observations))
    rows = [(episode.observations["a"] if dict_observations else episode.observations)[:, 0].tolist() for episode in demos]
    assert rows == [[0, 1, 2, 3, 3.5], [4, 5, 6], [100, 101, 102, 103, 103.5], [104, 105, 106]]
    assert [episode.ending for episode in demos] == ["terminated", "cut off", "truncated", "cut off"]
    assert all((episode.actions == 7.5).all() for episode in demos)


def test_wrapped_replay_buffer_lost_its_oldest_steps():
    demos = load(counting_buffer(13, 7))[:3]
    assert [episode.observations[:, 0].tolist() for episode in demos] == [[6, 7, 7.5], [8, 9, 10, 11, 11.5], [12, 13]]
    assert [episode.ending for episode in demos] == ["cut off", "terminated", "cut off"]
    lean = load(counting_buffer(13, 7, optimize_memory_usage=True, handle_timeout_termination=False))[:3]
    assert [episode.observations[:, 0].tolist() for episode in lean] == [[7], [8, 9, 10, 11], [12]]


class Marker:
    """Creates a file when it is unpickled."""

    def __init__(self, path):
        self.path = path

    def __reduce__(self):
        return self.path.touch, ()


@pytest.mark.parametrize("name", ["demos.pkl", "demos.npy", "demos.npz", "disguised.csv"])
def test_nothing_is_unpickled_without_leave(name, tmp_path, flat):
    path, marker = tmp_path / name, Marker(tmp_path / "unpickled")
    if name.endswith("npy"):
        np.save(path, {**flat, "extra": marker})
    elif name.endswith("npz"):
        np.savez(path, **{**flat, "observations": np.array([{"x": row} for row in flat["observations"]])})
    else:
        path.write_bytes(pickle.dumps({**flat, "extra": marker}))
    for source in (path, [path], tmp_path):
        with pytest.raises(ValueError, match=rf"{name}: .*allow_pickle=True"):
            load(source)
    assert not marker.path.exists()
    assert len(load(path, CAR, allow_pickle=True)) == 3


def test_lists_and_folders(played, flat, tmp_path, assert_same):
    for number, episode in zip((1, 2, 10), played, strict=True):
        np.savez(tmp_path / f"episode_{number}.npz", obs=episode.observations, action=episode.actions, reward=episode.rewards)
    (tmp_path / "README.md").write_text("notes")
    (tmp_path / "._episode_1.npz").write_text("left by macOS")
    assert_same(load(tmp_path, CAR), played)
    assert_same(load([str(tmp_path / "episode_1.npz"), [played[1:2]], played[2]], CAR), played)
    assert len(load([flat, tmp_path], CAR)) == 6
    played.with_episodes([replace(played[0], actions=played[0].actions + 5)]).save(tmp_path / "wrong.npz")
    with pytest.raises(ValueError, match=r"^\S*wrong\.npz: episode 0, actions"):
        load(tmp_path, CAR)


@pytest.mark.parametrize("name", ["own.npz", "flat.hdf5", "buffer.pkl"])
@pytest.mark.parametrize("kept", [0, 0.5])
def test_truncated_files_are_named(name, kept, played, flat, tmp_path):
    path = tmp_path / name
    if name == "flat.hdf5":
        write_hdf5(path, flat)
    elif name == "own.npz":
        played.save(path)
    else:
        path.write_bytes(pickle.dumps(counting_buffer(6, 20)))
    path.write_bytes(path.read_bytes()[: int(kept * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"{name}: (truncated|the file is empty)"):
        load(path, allow_pickle=True)


@pytest.mark.parametrize("rows, messages", [(10**12, ["over the limit"] * 2), (10**8, ["corrupt"] * 2)])
def test_declared_sizes_are_refused_before_allocation(rows, messages, tmp_path):
    with (
        zipfile.ZipFile(tmp_path / "big.npz", "w") as archive,
        pytest.importorskip("h5py").File(tmp_path / "big.h5", "w") as file,
    ):
        for name in ("observations", "actions"):
            file.create_dataset(name, (rows, 2), "f4", chunks=True)
            with archive.open(f"{name}.npy", "w") as member:
                np.lib.format.write_array_header_1_0(member, {"descr": "<f4", "fortran_order": False, "shape": (rows, 2)})
    tracemalloc.start()
    try:
        for name, message in zip(("big.npz", "big.h5"), messages, strict=True):
            with pytest.raises(ValueError, match=f"{name}: .*{message}"):
                load(tmp_path / name)
        assert tracemalloc.get_traced_memory()[1] < 10**7
    finally:
        tracemalloc.stop()


def test_a_missing_library_gives_its_install_command(flat, tmp_path, monkeypatch):
    path = write_hdf5(tmp_path / "flat.hdf5", flat)
    monkeypatch.setitem(sys.modules, "h5py", None)
    with pytest.raises(ImportError, match=r"pip install .*\[data\]"):
        load(path)


def test_other_entries_of_an_episode_are_left_alone(played, assert_same):
    extras = {"env_id": CAR, "episode": 7, "observation_space": "Box", "seed": None}
    episodes = [
        {"obs": episode.observations, "acts": episode.actions, "rews": episode.rewards, **extras} for episode in played
    ]
    assert_same(load(episodes, CAR), played)
