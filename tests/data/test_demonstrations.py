import json
from pathlib import Path

import gymnasium as gym
import numpy as np
import pytest
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env
from stable_baselines3.common.vec_env import VecFrameStack, VecNormalize

from sb3_silfd import Demonstrations
from sb3_silfd.data.env_info import EnvInfo, are_different_tasks
from sb3_silfd.data.episode import Episode

CAR = "MountainCar-v0"


def episode(n=3, reward=-1.0, **changes):
    return {"observations": np.zeros((n, 2)), "actions": np.ones(n), "rewards": np.full(n, reward), **changes}


def test_sequence_operations(played):
    assert [episode.ending for episode in played] == ["terminated", "truncated", "terminated"]
    assert played.n_steps == -played.returns.sum()
    assert (played[2:] + played[:1]).episodes == (played[2], played[0]) == played[[2, 0]].episodes
    assert played[played.returns == -200].episodes == (played[1],)
    assert played[:1].env_info.id == CAR
    assert "2 terminated, 1 truncated, 0 cut off" in str(played)
    assert "0 episodes" in str(played[:0])
    with pytest.raises(ValueError, match="different envs"):
        played + Demonstrations.record("CartPole-v1", lambda _: 0, 1)


def test_missing_rewards_are_never_zeros(played):
    demos = played[:1] + played[1:].without_rewards()
    assert not demos.has_rewards and "no rewards in 2 of 3" in str(demos)
    with pytest.raises(ValueError, match=r"episode 1, rewards: expected 200 values, got none.*SILfIL"):
        _ = demos.returns


def test_an_episode_gains_nothing_by_stopping_early():
    episodes = [episode(120, terminated=True), episode(40, terminated=False), episode(50, -2.0, truncated=True)]
    # The worst mean reward is -2, charged up to 200 steps or, without an env, up to the longest episode's 120.
    assert Demonstrations.load(episodes, CAR).scores.tolist() == [-120, -40 - 2 * 160, -100 - 2 * 150]
    assert Demonstrations(episodes).scores.tolist() == [-120, -40 - 2 * 80, -100 - 2 * 70]
    assert Demonstrations([episode(9, 1.0, terminated=True), episode(4, 1.0, terminated=False)]).scores.tolist() == [9, 4]


def test_time_limit_settles_only_what_the_source_left_open(tmp_path):
    episodes = [
        episode(200, terminated=True),
        episode(200, terminated=False),
        episode(200),
        episode(7),
        episode(7, terminated=False),
    ]
    Demonstrations(episodes).save(tmp_path / "open.npz")
    endings = [episode.ending for episode in Demonstrations.load(tmp_path / "open.npz", CAR)]
    assert endings == ["terminated", "truncated", "truncated", "terminated", "cut off"]


def test_a_guessed_ending_yields_to_the_env():
    guessed = Demonstrations.load([episode(7), episode(7)])
    assert guessed[0].truncated and Demonstrations.load(guessed, CAR)[0].terminated


@pytest.mark.parametrize("lengths, truncated", [([100, 7], 0), ([9, 9, 7], 2), ([9, 9, 7, 7], 0)])
def test_without_a_limit_only_a_pile_up_at_the_greatest_length_is_one(lengths, truncated):
    assert sum(e.truncated for e in Demonstrations.load([episode(n) for n in lengths])) == truncated


def test_loading_again_changes_and_copies_nothing(env_with, assert_same):
    env = env_with(spaces.Dict(image=spaces.Box(0, 255, (4, 5, 3), np.uint8), x=spaces.Box(-1, 1, (2,))), spaces.Discrete(2))
    observations = {"image": np.ones((4, 3, 4, 5)), "x": np.zeros((4, 2))}
    once = Demonstrations.load([episode(observations=observations, action_masks=np.ones((3, 2)), episode="a")], env)
    for twice in (Demonstrations.load(once, env), Demonstrations.load(once), Demonstrations.load([once], env)):
        assert_same(twice, once)
        assert (twice.notes, twice.env_info, twice.ids) == (once.notes, once.env_info, ["a"])
        for name in ("actions", "rewards", "action_masks"):
            assert np.shares_memory(getattr(twice[0], name), getattr(once[0], name))
        assert all(np.shares_memory(twice[0].observations[key], once[0].observations[key]) for key in observations)


def test_a_missing_final_observation_is_named():
    demos = Demonstrations.load([episode(observations=np.zeros((rows, 2)), episode=f"run{rows}") for rows in (4, 3, 4)])
    assert "episode run3 has no final observation" in str(demos)


def test_text_keys_are_left_out(env_with):
    source = [episode(observations={"direction": np.arange(4), "mission": ["go to the door"] * 4})]
    for env in (None, env_with(spaces.Dict(direction=spaces.Discrete(4)), spaces.Discrete(3))):
        for demos in (source, Demonstrations(source)):
            np.testing.assert_equal(Demonstrations.load(demos, env)[0].observations, {"direction": np.arange(4)})


def test_the_order_of_keys_is_given_or_proven(env_with):
    source = [episode(observations={"object": np.full((3, 2), 1.0), "joints": np.full((3, 1), 20.0)})]
    free = env_with(spaces.Box(-np.inf, np.inf, (3,)), spaces.Discrete(2))
    with pytest.raises(ValueError, match=r"in what order.*columns="):
        Demonstrations.load(source, free)
    for given in (source, Demonstrations.load(source)):
        demos = Demonstrations.load(given, free, columns={"observations": ["object", "joints"]})
        assert demos[0].observations[0].tolist() == [1, 1, 20]
    bounded = env_with(spaces.Box(np.float32(0), np.float32([2, 2, 30])), spaces.Discrete(2))
    assert Demonstrations.load(source, bounded)[0].observations[0].tolist() == [1, 1, 20]


def test_unclipped_actions(tmp_path):
    source, env = [episode(actions=[[0.5], [2.1], [-1.4]])], "MountainCarContinuous-v0"
    with pytest.raises(ValueError, match=r"got 2\.1 at step 1.*clip_actions=True"):
        Demonstrations.load(source, env)
    Demonstrations.load(source, clip_actions=True)[:1].save(tmp_path / "later.npz")
    for demos in (Demonstrations.load(source, env, clip_actions=True), Demonstrations.load(tmp_path / "later.npz", env)):
        assert demos[0].actions.ravel().tolist() == [0.5, 1, -1]


def test_casts_to_the_spaces():
    episodes = [
        episode(1, observations=np.zeros((2, 2)), actions=[[2.0]], rewards=[[-1]]),
        episode(action_masks=np.ones((4, 3))),
    ]
    first, second = Demonstrations.load(episodes, CAR)
    assert (first.observations.dtype, first.observations.shape, second.observations.shape) == (np.float32, (2, 2), (3, 2))
    assert (first.actions.dtype, first.actions.tolist(), first.rewards.tolist()) == (np.int64, [2], [-1.0])
    assert (first.action_masks.tolist(), second.action_masks.shape) == ([[True] * 3], (3, 3))


def test_dict_keys_and_images_follow_the_space(env_with):
    space = spaces.Dict(image=spaces.Box(0, 255, (4, 5, 3), np.uint8), place=spaces.Discrete(3))
    images = np.random.default_rng(0).integers(256, size=(3, 3, 4, 5))
    steps = [{"spare": 0, "place": [t], "image": images[t]} for t in range(3)]
    fitted = Demonstrations.load([episode(observations=steps)], env_with(space, spaces.Discrete(2)))
    np.testing.assert_equal(fitted[0].observations, {"image": images.transpose(0, 2, 3, 1), "place": np.arange(3)})


@pytest.mark.parametrize(
    "change, message",
    [
        ({"observations": np.zeros((3, 4))}, r"observations: expected rows of shape \(2,\).*got \(4,\)"),
        ({"observations": np.zeros((5, 2))}, "observations: expected 3 or 4 rows for 3 actions, got 5"),
        ({"observations": [[0, 0], [0], [0, 0]]}, "observations: expected rows of one shape"),
        ({"observations": [[0, 0], [0, np.nan], [0, 0]]}, "observations: expected finite values, got NaN at step 1"),
        ({"observations": np.full((3, 2), 1e300)}, "observations: expected values that float32 can hold"),
        ({"observations": np.full((3, 2), 5.0)}, "observations: expected values in Box.*got 5.0.*another env"),
        ({"actions": [0, 1, 3]}, r"actions: expected values in Discrete\(3\), got 3 at step 2"),
        ({"actions": [0, 0.5, 1]}, "actions: expected whole numbers.*got 0.5 at step 1"),
        ({"actions": ["a", "b", "c"]}, "actions: expected numbers"),
        ({"actions": []}, "actions: expected at least one step"),
        ({"actions": None}, "actions: expected them"),
        ({"rewards": [0, np.inf, 0]}, "rewards: expected finite values, got inf"),
        ({"rewards": [0, 0]}, "rewards: expected 3 rows for 3 actions, got 2"),
        ({"terminated": "False"}, "terminated: expected true or false, got 'False'"),
        ({"action_masks": np.ones((3, 2))}, "action_masks: expected rows of 3 values.*got 2"),
        (
            {"action_masks": [[1, 1, 1], [1, 0, 1], [1, 1, 1]]},
            "actions: expected one that action_masks allows, got 1 at step 1",
        ),
    ],
)
def test_bad_input_names_episode_field_and_values(change, message):
    with pytest.raises(ValueError, match=f"^episode 1, {message}"):
        Demonstrations.load([episode(), episode(**change)], CAR)


@pytest.mark.parametrize("source, message", [([], "no episodes"), (None, "Got NoneType"), (np.zeros((3, 2)), "Got ndarray")])
def test_no_demonstrations(source, message):
    with pytest.raises(ValueError, match=message):
        Demonstrations.load(source, CAR)


def test_the_constructor_does_not_glue_episodes(flat):
    with pytest.raises(ValueError, match="episode 0, flags: expected one ending"):
        Demonstrations([flat])


def test_multi_discrete_masks_are_laid_end_to_end(env_with):
    def fit(mask):
        demos = Demonstrations([episode(1, actions=[[1, 2]], action_masks=[mask])])
        return Demonstrations.load(demos, env_with(spaces.Box(-1, 1, (2,)), spaces.MultiDiscrete([2, 3])))

    assert fit([0, 1, 0, 0, 1])[0].action_masks.sum() == 2
    with pytest.raises(ValueError, match="allows, got 2"):
        fit([1, 1, 1, 1, 0])


def test_rounding_at_an_action_bound_is_clipped_and_more_is_refused():
    assert Demonstrations.load([episode(1, actions=[1.00001])], "MountainCarContinuous-v0")[0].actions.tolist() == [[1.0]]
    with pytest.raises(ValueError, match=r"actions: expected values in Box.*got 1\.5"):
        Demonstrations.load([episode(1, actions=[1.5])], "MountainCarContinuous-v0")


def test_demos_of_another_env_with_the_same_shapes(played):
    relabelled = Demonstrations(played, EnvInfo("Acrobot-v1"))
    with pytest.raises(ValueError, match="expected demonstrations of MountainCar-v0, got ones recorded on Acrobot-v1"):
        Demonstrations.load(relabelled, CAR)
    assert len(Demonstrations.load(Demonstrations(relabelled.episodes), CAR)) == 3
    with pytest.raises(ValueError, match=r"recorded for Discrete\(3\)"):
        Demonstrations.load(played[1:2], "MountainCarContinuous-v0")
    assert not are_different_tasks("CartPole-v0", "CartPole-v1") and not are_different_tasks("Unregistered-v0", CAR)


def test_an_env_may_overstep_its_own_bounds():
    env = gym.wrappers.TransformObservation(gym.make(CAR), lambda observation: observation + 5, None)
    assert len(Demonstrations.load(Demonstrations.record(env, lambda _: 0, 1), env)) == 1


def test_a_vec_env_is_seen_beneath_its_wrappers():
    info = EnvInfo.of(VecFrameStack(VecNormalize(make_vec_env(CAR, env_kwargs={"max_episode_steps": 50})), 4))
    assert (info.id, info.observation_space.shape, info.max_episode_steps) == (CAR, (2,), 50)


def fixture_demos():
    """What tests/fixtures/demos_v*.npz hold. Version 1 has no ids or groups."""
    space = spaces.Dict(
        image=spaces.Box(0, 255, (2, 2, 1), np.uint8),
        height=spaces.Box(-np.inf, 9, (), np.float64),
        switches=spaces.MultiBinary(2),
        dials=spaces.MultiDiscrete([5, 6]),
    )

    def observations(n):
        steps = np.arange(n)
        pairs = np.stack([steps, steps + 1], axis=1)
        image = np.arange(4 * n, dtype=np.uint8).reshape(n, 2, 2, 1)
        return {"image": image, "height": steps / 4, "switches": (pairs % 2).astype(np.int8), "dials": pairs}

    episodes = [
        Episode(observations(3), np.array([0, 1]), np.array([0.5, -2.0]), np.eye(2, dtype=bool), terminated=True, id="S-1"),
        Episode(observations(4), np.array([1, 1, 0, 1]), truncated=True, ending_inferred=True, id=7, group="007"),
        Episode(observations(1), np.array([1]), np.array([3.0]), group="Zo\xeb"),
    ]
    return Demonstrations(episodes, EnvInfo("Toy-v0", space, spaces.Discrete(2), 4))


@pytest.mark.parametrize("version", [1, 2, None])
def test_every_format_opens(version, tmp_path, assert_same):
    path = Path(__file__).parents[1] / f"fixtures/demos_v{version}.npz" if version else tmp_path / "new" / "no suffix"
    if not version:
        fixture_demos().save(path)
    loaded = Demonstrations.load(path)
    assert_same(loaded, fixture_demos())
    assert loaded.env_info == fixture_demos().env_info
    assert [episode.ending_inferred for episode in loaded] == [False, True, False]
    labels = ([0, 1, 2], [None] * 3) if version == 1 else (["S-1", 7, 2], [None, "007", "Zo\xeb"])
    assert (loaded.ids, loaded.groups) == labels


def test_episodes_keep_their_ids_and_groups():
    demos = Demonstrations.load([episode(group="ann"), episode(group=3), episode()], CAR)
    assert (demos.ids, demos.groups) == ([0, 1, 2], ["ann", "3", None])


def test_a_later_format_asks_for_an_upgrade(tmp_path):
    np.savez(tmp_path / "later.npz", sb3_silfd=np.frombuffer(json.dumps({"version": 3}).encode(), np.uint8))
    with pytest.raises(ValueError, match=r"later\.npz: expected a format up to 2, got 3\. Upgrade"):
        Demonstrations.load(tmp_path / "later.npz")


def test_an_interrupted_save_leaves_the_old_file(played, tmp_path, monkeypatch, assert_same):
    def interrupt(*args, **kwargs):
        raise KeyboardInterrupt

    played.save(tmp_path / "demos.npz")
    monkeypatch.setattr(np.lib.format, "write_array", interrupt)
    with pytest.raises(KeyboardInterrupt):
        played[:1].save(tmp_path / "demos.npz")
    assert [path.name for path in tmp_path.iterdir()] == ["demos.npz"]
    assert_same(Demonstrations.load(tmp_path / "demos.npz"), played)
