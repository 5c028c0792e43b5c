"""Demonstrations as a model's env would show them, and their store."""

import hashlib
import zlib
from collections import defaultdict, deque
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from gymnasium import spaces

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.acting.watch import watch_wrappers
from sb3_silfd.data.episode import Episode
from sb3_silfd.demonstrations import Demonstrations, ranking_scores
from sb3_silfd.replay.store import EpisodeStore, Rows, SharedColumn, is_obs, obs_columns
from sb3_silfd.utils.observations import Observations


@dataclass(frozen=True)
class FittedDemos:
    """
    Demonstrations in stored form (see ``EnvView``).

    :param episodes: Each has T observations, or T + 1 if the last was recorded
    :param source: The validated demonstrations that they were made from, for ``returns``, ``scores`` and the summary
    :param trusted: Whether they are to be imitated whatever they return
    """

    episodes: list[Episode]
    source: Demonstrations
    trusted: bool = False


def fit_demos(
    view: EnvView, source: Any, require_rewards: bool = True, allow_pickle: bool = False, trusted: bool = False
) -> FittedDemos:
    """
    Read raw demonstrations, check them against the env, and bring them into stored form.

    :param source: Anything that ``Demonstrations.load`` takes
    :param require_rewards: Whether missing rewards are an error. In trusted demonstrations they never are.
    """
    demos = Demonstrations.load(
        source, env=view.env, allow_pickle=allow_pickle, require_episodes=require_rewards and not trusted
    )
    if require_rewards and not trusted:
        demos.check_rewards()
    watch_wrappers(view.env, require_rewards)
    return FittedDemos([view.stored(episode) for episode in demos], demos, trusted)


def step_template(empty_obs: Observations, action_space: spaces.Space, n_masks: int = 0) -> dict[str, np.ndarray]:
    """
    The columns of a store: observations, ``action``, ``reward`` and perhaps ``mask``.

    :param empty_obs: No observations, in the shapes and dtypes to store
    :param n_masks: Length of an action mask, or 0 to keep none
    """
    action_dtype = np.float32 if isinstance(action_space, spaces.Box) else action_space.dtype
    return {
        **obs_columns(empty_obs),
        "action": np.zeros((0, *(action_space.shape or ())), action_dtype),
        "reward": np.zeros(0, np.float32),
        **({"mask": np.zeros((0, n_masks), bool)} if n_masks else {}),
    }


def episode_rows(episode: Episode, template: Rows) -> dict[str, np.ndarray]:
    """An episode as the columns of ``step_template``. Missing rewards are NaN, and missing masks allow every action."""
    rewards = np.full(len(episode), np.nan) if episode.rewards is None else episode.rewards
    rows = {**obs_columns(episode.observations), "action": episode.actions, "reward": rewards}
    if "mask" in template:
        masks = episode.action_masks
        rows["mask"] = np.ones((len(episode), 1), bool) if masks is None else masks.reshape(len(episode), -1)
    return rows


class DemoInfo(NamedTuple):
    """
    What is known of a demonstration as a whole.

    :param total_reward: Its undiscounted raw return; NaN without rewards
    :param score: The return made fit for ranking (see ``Demonstrations.scores``); minus infinity without rewards
    :param trusted: Whether it is to be imitated whatever it returns
    """

    n_steps: int
    terminated: bool
    total_reward: float
    score: float
    trusted: bool = False
    id: int | str | None = None
    group: str | None = None
    fragment: bool = False


_INFO = np.dtype(list(zip(DemoInfo._fields, (np.int64, bool, float, float, bool, object, object, bool), strict=True)))


class DemoStore(EpisodeStore):
    """
    A growing store that numbers its episodes, in the order in which they were added.

    The arrays of images are shared with the source, not copied.
    """

    def __init__(self, template: Rows):
        super().__init__(template)
        self._time_limit = 0

    def clear(self) -> None:
        super().clear()
        #: The fields of ``DemoInfo``, each for all demonstrations: ``info["trusted"]``, ``info["score"]`` and so on
        self.info = np.zeros(0, _INFO)
        #: The row of each demonstration's last observation
        self.ends = np.zeros(0, np.int64)

    @property
    def starts(self) -> np.ndarray:
        """The row of each demonstration's first step."""
        return self.ends - self.info["n_steps"]

    @property
    def ids(self) -> list[int | str]:
        """What the source calls each demonstration or, where it does not, its number."""
        return [number if name is None else name for number, name in enumerate(self.info["id"])]

    def numbers(self, rows: np.ndarray) -> np.ndarray:
        """Which demonstration each row is from. Rows after the last, as the agent's are when joined, get the next number."""
        return self.ends.searchsorted(rows)

    def steps_of(self, chosen: np.ndarray) -> np.ndarray:
        """The rows of all steps in some demonstrations, given as a flag for each."""
        steps = self.steps()
        return steps[np.repeat(chosen, self.info["n_steps"])]

    def checksums(self) -> np.ndarray:
        """For each demonstration, a number that tells it from others by its first observation and its actions."""
        checksums = np.zeros(len(self.info), np.uint32)
        for number, rows in enumerate(map(self._episode, range(len(self.info)))):
            first_obs = b"".join(values[0].tobytes() for name, values in rows.items() if is_obs(name))
            checksums[number] = zlib.crc32(first_obs + rows["action"].tobytes())
        return checksums

    def checksum(self) -> int:
        """A number that tells these demonstrations from others, in any order."""
        return int(self.checksums().sum(dtype=np.int64))

    def episodes(self) -> list[Episode]:
        """The demonstrations' observations, actions and endings, without copying."""
        episodes = []
        for number, terminated in enumerate(self.info["terminated"].tolist()):
            rows = self._episode(number)
            parts = {name.removeprefix("obs/"): values for name, values in rows.items() if is_obs(name)}
            episodes.append(Episode(rows.get("obs", parts), rows["action"], terminated=terminated))
        return episodes

    def add(self, demos: FittedDemos) -> None:
        """Append demonstrations, and score all of them afresh, as one set."""

        def info(episode: Episode) -> DemoInfo:
            total = np.nan if episode.rewards is None else float(np.sum(episode.rewards, dtype=np.float64))
            return DemoInfo(
                len(episode), episode.terminated, total, -np.inf, demos.trusted, episode.id, episode.group, episode.fragment
            )

        self._extend((episode_rows(episode, self.template), info(episode)) for episode in demos.episodes)
        self._time_limit = max(self._time_limit, demos.source.env_info.max_episode_steps or 0)
        self._rescore()

    def merge(self, loaded: Iterable[tuple[Rows, DemoInfo]]) -> None:
        """
        Hold the ``loaded`` demonstrations, and after them the present ones that are not among them.

        Demonstrations are the same if their observations, actions and rewards are. Each loaded one matches at most one
        that is present, so repeats within either set are kept. If ``loaded`` raises, the store stays as it was.
        """
        present: list[tuple[Rows, DemoInfo]] = [
            (self._episode(number), DemoInfo(*info)) for number, info in enumerate(self.info.tolist())
        ]
        unmatched: dict[bytes, deque[int]] = defaultdict(deque)
        for number, (rows, info) in enumerate(present):
            unmatched[self._digest(rows, info.n_steps)].append(number)
        merged = []
        for rows, info in loaded:
            if present and (twins := unmatched.get(self._digest(rows, info.n_steps))):
                rows, twin = present[twins.popleft()]
                info = info._replace(terminated=twin.terminated, trusted=info.trusted or twin.trusted)
                info = info._replace(id=info.id if twin.id is None else twin.id, group=twin.group or info.group)
            merged.append((rows, info))
        others = sorted(number for twins in unmatched.values() for number in twins)
        self.clear()
        self._extend(merged + [present[number] for number in others])
        if others:
            self._rescore()

    def _extend(self, episodes: Iterable[tuple[Rows, DemoInfo]]) -> None:
        infos = []
        for rows, info in episodes:
            self.add_episode(rows, info.terminated)
            infos.append(tuple(info))
        self.info = np.concatenate([self.info, np.array(infos, _INFO)])
        self.ends = np.cumsum(self.info["n_steps"] + 1) - 1

    def _rescore(self) -> None:
        known = np.isfinite(self.info["total_reward"])
        returns, lengths, terminated = (self.info[name][known] for name in ("total_reward", "n_steps", "terminated"))
        self.info["score"][known] = ranking_scores(
            returns, lengths, terminated, self._time_limit, self.info["fragment"][known]
        )

    def _episode(self, number: int) -> dict[str, np.ndarray]:
        """A demonstration as ``add_episode`` takes it, without copying."""
        end = self.ends[number]
        start = end - self.info["n_steps"][number]
        columns = {name: self.columns[name] for name in self.template}
        return {
            name: column.arrays[number] if isinstance(column, SharedColumn) else column[start : end + is_obs(name)]
            for name, column in columns.items()
        }

    def _digest(self, rows: Rows, n_steps: int) -> bytes:
        digest = hashlib.sha256()
        for name in self.template:
            if is_obs(name) or name in ("action", "reward"):
                # In pieces, since transposed images must be copied to be read in order
                for start in range(0, n_steps, 256):
                    piece = rows[name][start : min(start + 256, n_steps)]
                    digest.update(np.ascontiguousarray(piece, self.template[name].dtype).data)
        return digest.digest()
