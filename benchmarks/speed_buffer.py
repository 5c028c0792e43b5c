"""The time and memory that the SIL buffer takes."""

import tracemalloc
from collections.abc import Callable
from functools import partial

import numpy as np
from gymnasium import spaces
from stable_baselines3.common.env_util import make_vec_env

from benchmarks.baselines import FastPPO
from benchmarks.speed_timing import Figure, Stopwatch
from sb3_silfd.data.episode import Episode
from sb3_silfd.replay.demos import DemoStore, step_template
from sb3_silfd.replay.sil_buffer import SILBuffer
from sb3_silfd.sil.callback import SILCallback

EPISODE_STEPS = 999
# The sizes of Pendulum-v1
OBS_SIZE, ACTIONS = 3, spaces.Box(-2, 2, (1,))


def _episode(observations: np.ndarray, rng: np.random.Generator) -> Episode:
    actions = rng.uniform(-2, 2, (EPISODE_STEPS, 1)).astype(np.float32)
    return Episode(observations, actions, rng.random(EPISODE_STEPS, np.float32), terminated=True)


def _filled_buffer(size: int) -> SILBuffer:
    rng = np.random.default_rng(0)
    buffer = SILBuffer(size, DemoStore(step_template(np.zeros((0, OBS_SIZE), np.float32), ACTIONS)))
    for _ in range(size // (EPISODE_STEPS + 1)):
        episode = _episode(rng.random((EPISODE_STEPS + 1, OBS_SIZE), np.float32), rng)
        buffer.add(episode, float(episode.rewards.sum()))
    return buffer


def sampling(watch: Stopwatch, size: int = 1_000_000, batch_size: int = 256, n_batches: int = 2000) -> list[Figure]:
    """Draw a batch, gather its observations, actions and returns, and write new priorities."""
    from cpprb import PrioritizedReplayBuffer

    rng = np.random.default_rng(0)
    priorities, new_priorities = rng.random(size), rng.random((n_batches, batch_size))
    ours = _filled_buffer(size)
    ours.update_priorities(np.arange(size), priorities)
    steps = ours.get(np.arange(size))
    theirs = PrioritizedReplayBuffer(size, {"obs": {"shape": OBS_SIZE}, "act": {}, "ret": {}}, alpha=1.0)
    theirs.add(obs=steps.observations, act=steps.actions, ret=steps.returns, priorities=priorities)

    def our_batch(priorities: np.ndarray) -> None:
        rows = ours.sample(batch_size, rng)
        ours.get(rows)
        ours.update_priorities(rows, priorities)

    def their_batch(priorities: np.ndarray) -> None:
        theirs.update_priorities(theirs.sample(batch_size, beta=0.0)["indexes"], priorities)

    def rate(one_batch: Callable[[np.ndarray], None], seed: int) -> float:
        one_batch(new_priorities[0])
        start = watch.now()
        for priorities in new_priorities:
            one_batch(priorities)
        return n_batches / (watch.now() - start)

    rates = watch.in_turn({"ours": partial(rate, our_batch), "cpprb": partial(rate, their_batch)})
    return [Figure.ratio("batches/s", rates["ours"], "cpprb", rates["cpprb"], least=5)]


class _TimedSIL(SILCallback):
    """SIL at full effort on a full buffer. It counts the seconds spent in it."""

    def __init__(self, watch: Stopwatch, size: int):
        super().__init__(buffer_size=size, fade=False)
        self.use_buffer(_filled_buffer(size))
        self.watch, self.seconds = watch, 0.0

    def _on_step(self) -> bool:
        start = self.watch.now()
        go_on = super()._on_step()
        self.seconds += self.watch.now() - start
        return go_on

    def _on_rollout_start(self) -> None:
        start = self.watch.now()
        super()._on_rollout_start()
        self.seconds += self.watch.now() - start


def scaling(watch: Stopwatch, steps: int = 16_384) -> list[Figure]:
    """All that SIL adds to an env step, with a large buffer and a small one."""

    def cost(model: FastPPO, sil: _TimedSIL, seed: int) -> float:
        sil.seconds = 0.0
        model.learn(int(steps * watch.scale), sil)
        return 1e6 * sil.seconds / model.num_timesteps

    contestants = {}
    for name, size in (("10M", 10_000_000), ("100k", 100_000)):
        model = FastPPO("MlpPolicy", make_vec_env("Pendulum-v1", 16), n_steps=256, batch_size=256, n_epochs=1, seed=0)
        sil = _TimedSIL(watch, size)
        # The first phase gives all rows their first priority, which a buffer filled by training has long since paid for
        model.learn(1, sil)
        contestants[name] = partial(cost, model, sil)
    costs = watch.in_turn(contestants)
    return [Figure.ratio("µs per env step", costs["10M"], "a buffer of 100k", costs["100k"], most=1.5)]


def memory(watch: Stopwatch, n_episodes: int = 10) -> list[Figure]:
    """Bytes held per step of 84x84x3 images, priorities included."""
    episode = _episode(np.ones((EPISODE_STEPS + 1, 84, 84, 3), np.uint8), np.random.default_rng(0))
    _filled_buffer(EPISODE_STEPS + 1)  # so that nothing is imported or compiled while memory is traced
    tracemalloc.start()
    buffer = SILBuffer(n_episodes * (EPISODE_STEPS + 1), DemoStore(step_template(episode.observations[:0], ACTIONS)))
    for _ in range(n_episodes):
        buffer.add(episode, 0.0)
    held = tracemalloc.get_traced_memory()[0] / (n_episodes * EPISODE_STEPS)
    tracemalloc.stop()
    raw = (episode.observations.nbytes + episode.actions.nbytes + episode.rewards.nbytes) / EPISODE_STEPS
    return [Figure("bytes per step", held, "the raw arrays", raw, held - raw, " bytes more", most=64)]
