import pickle

import gymnasium as gym
import numpy as np
import pytest
from gymnasium.envs.classic_control import MountainCarEnv
from gymnasium.envs.registration import EnvSpec
from stable_baselines3 import PPO
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_silfd import Demonstrations
from sb3_silfd.zoo.demos_command import main

CAR = "MountainCar-v0"


@pytest.fixture(autouse=True)
def in_empty_folder(tmp_path, monkeypatch, flat):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("MINARI_DATASETS_PATH", str(tmp_path / "minari"))
    np.savez("flat.npz", **flat)


def run(line):
    main(line.split())


def test_inspect(capsys, played):
    run(f"inspect flat.npz --env {CAR}")
    printed = capsys.readouterr().out
    for part in (
        f"3 episodes, {played.n_steps} steps",
        "2 terminated, 1 truncated",
        "Discrete(3)",
        "| ## 2",
        f"They fit {CAR}",
    ):
        assert part in printed
    with pytest.raises(ValueError, match=r"do not fit CartPole-v1: .*shape \(4,\)"):
        run("inspect flat.npz --env CartPole-v1")
    assert "3 episodes" in capsys.readouterr().out


def test_convert(tmp_path, flat, played, assert_same):
    (tmp_path / "mine.pkl").write_bytes(pickle.dumps({"push": flat.pop("actions"), **flat}))
    line = f"convert mine.pkl -o out.npz --env {CAR} --columns actions=push"
    with pytest.raises(ValueError, match="--allow-pickle"):
        run(line)
    run(f"{line} --allow-pickle")
    assert_same(Demonstrations.load("out.npz"), played, final_observations=False)
    with pytest.raises(FileExistsError, match="--force"):
        run("convert flat.npz flat.npz -o out.npz")
    run("convert flat.npz flat.npz -o out.npz --force")
    assert len(Demonstrations.load("out.npz")) == 6


def test_reading_options(flat):
    np.savez("mine.npz", x=flat["observations"], u=flat["actions"] * 2.0, done=flat["terminals"], reward_ctrl=flat["rewards"])
    run("convert mine.npz -o out.npz --columns observations.car=x actions=u --columns rewards= --clip-actions --padding none")
    demos = Demonstrations.load("out.npz", "MountainCarContinuous-v0")
    assert list(Demonstrations.load("out.npz")[0].observations) == ["car"]
    assert not demos.has_rewards and demos[0].actions.max() == 1


def test_convert_to_minari(played, assert_same, capsys):
    minari = pytest.importorskip("minari")
    played.save("own.npz")
    run("convert own.npz --minari car/own-v0")
    assert_same(Demonstrations.load("car/own-v0"), played)
    assert minari.load_dataset("car/own-v0").recover_environment().spec.id == CAR
    assert "car/own-v0" in minari.list_local_datasets()
    run(f"convert flat.npz --minari car/flat-v0 --env {CAR}")
    assert minari.load_dataset("car/flat-v0").total_steps == played.n_steps
    assert "3 episodes lack their final observation" in capsys.readouterr().out
    played.without_rewards().save("bare.npz")
    for line, message in [
        ("own.npz --minari car/own-v0", "exists"),
        ("bare.npz --minari b-v0", "rewards"),
        ("flat.npz --minari c-v0", "--env"),
    ]:
        with pytest.raises(ValueError, match=message):
            run(f"convert {line}")


@pytest.mark.parametrize(
    ("entry_point", "kwargs", "is_recoverable"),
    [
        (MountainCarEnv, {}, True),
        (lambda: MountainCarEnv(), {}, False),
        (MountainCarEnv, {"goal_velocity": np.zeros(())}, False),
    ],
    ids=["class", "lambda", "array"],
)
def test_convert_to_minari_whatever_registered_the_env(entry_point, kwargs, is_recoverable, monkeypatch):
    minari = pytest.importorskip("minari")
    monkeypatch.setitem(gym.registry, "Mine-v0", EnvSpec("Mine-v0", entry_point, max_episode_steps=7, kwargs=kwargs))
    Demonstrations.record("Mine-v0", lambda _: 0, 2, seed=0).save("own.npz")
    run("convert own.npz --minari mine/own-v0")
    demos = Demonstrations.load("mine/own-v0")
    assert (demos.env_info.id, demos.env_info.max_episode_steps, demos.n_steps) == ("Mine-v0", 7, 14)
    if is_recoverable:
        assert isinstance(minari.load_dataset("mine/own-v0").recover_environment().unwrapped, MountainCarEnv)


def test_record_from_a_zoo_run(tmp_path, assert_same):
    normalizer = VecNormalize(make_vec_env("Pendulum-v1", env_kwargs={"g": 3.0}), training=False)
    normalizer.obs_rms.mean += 3
    model = PPO("MlpPolicy", VecFrameStack(normalizer, 2), seed=0)
    model.save("run/best_model.zip")
    (folder := tmp_path / "run/Pendulum-v1").mkdir()
    normalizer.save(folder / "vecnormalize.pkl")
    (folder / "config.yml").write_text("normalize: true\nframe_stack: 2\n")
    (folder / "args.yml").write_text("env_kwargs: {g: 3.0}\n")
    run("record --env Pendulum-v1 --model run/best_model.zip -n 1 --seed 4 -o out.npz")
    assert_same(Demonstrations.load("out.npz"), Demonstrations.record(model.get_env(), model, 1, seed=4))


def test_record_with_statistics_beside_the_model(assert_same):
    normalizer = VecNormalize(make_vec_env("CartPole-v1"))
    normalizer.obs_rms.mean += 3
    model = PPO("MlpPolicy", normalizer, seed=0)
    model.save("model.zip")
    normalizer.save("vec_normalize.pkl")
    line = "record --env CartPole-v1 --model model.zip -n 2 --seed 0 -o out.npz"
    with pytest.raises(ValueError, match="--vecnormalize"):
        run(line)
    run(f"{line} --vecnormalize vec_normalize.pkl")
    assert_same(Demonstrations.load("out.npz"), Demonstrations.record("CartPole-v1", model, 2, seed=0))


@pytest.fixture
def player(monkeypatch):
    """Posts key events to a window without a display, as ``script(frame)`` says."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")
    pygame = pytest.importorskip("pygame")
    for env in ("mountain_car.MountainCarEnv", "cartpole.CartPoleEnv"):
        monkeypatch.setattr(f"gymnasium.envs.classic_control.{env}.render", lambda _: np.zeros((8, 8, 3), np.uint8))

    def install(script):
        frames = iter(range(1000))

        def flip():
            for kind, key in script(next(frames)) or ():
                pygame.event.post(pygame.event.Event(getattr(pygame, kind), key=getattr(pygame, key)))

        monkeypatch.setattr(pygame.display, "flip", flip)

    return install


def test_keyboard_with_the_envs_own_keys(player):
    player({0: [("KEYDOWN", "K_LEFT")], 3: [("KEYUP", "K_LEFT"), ("KEYDOWN", "K_RIGHT")], 5: [("KEYUP", "K_RIGHT")]}.get)
    run(f"record --env {CAR} --keyboard -n 2 --seed 0 --fps 100000 -o out.npz")
    first, second = Demonstrations.load("out.npz", CAR)
    assert first.actions[:8].tolist() == [1, 0, 0, 0, 2, 2, 1, 1] and first.truncated
    assert first.observations[0, 0] != second.observations[0, 0]


@pytest.mark.parametrize("stop", ["Ctrl-C", "Escape"])
def test_stopping_keeps_the_finished_episodes(stop, player):
    def script(frame):
        if frame == 30 and stop == "Ctrl-C":
            raise KeyboardInterrupt
        return {3: [("KEYDOWN", "K_d")], 30: [("KEYDOWN", "K_ESCAPE")]}.get(frame)

    player(script)
    run("record --env CartPole-v1 --keyboard --keys a=0 d=1 --seed 0 --fps 100000 -o out.npz")
    demos = Demonstrations.load("out.npz")
    assert len(demos) == 2 and all(episode.terminated and episode.actions.all() for episode in demos)


@pytest.mark.parametrize("stop", ["Ctrl-C", "Escape"])
def test_takeovers_are_the_stretches_in_which_a_key_is_held(stop, player):
    model = PPO("MlpPolicy", CAR, seed=0)
    model.policy.action_net.bias.data[2] = 9
    model.save("model.zip")
    down, up = [("KEYDOWN", "K_LEFT")], [("KEYUP", "K_LEFT")]

    def script(frame):
        if frame == 206 and stop == "Ctrl-C":
            raise KeyboardInterrupt
        return {3: down, 9: up, 196: down, 205: [("KEYDOWN", "K_ESCAPE")]}.get(frame)

    player(script)
    run(f"record --env {CAR} --model model.zip --keyboard --seed 0 --fps 100000 -o out.npz")
    pieces = Demonstrations.load("out.npz", CAR)
    assert [(len(piece), piece.ending) for piece in pieces] == [(6, "cut off"), (3, "truncated"), (5, "cut off")]
    assert not any(piece.actions.any() for piece in pieces)
    actions = iter([2] * 4 + [0] * 196)
    whole = Demonstrations.record(CAR, lambda _: next(actions), 1, seed=0)[0]
    np.testing.assert_equal(pieces[0].observations, whole.observations[4:11])
