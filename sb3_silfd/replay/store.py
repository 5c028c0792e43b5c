"""Episodes as rows of named columns."""

from bisect import bisect_right
from collections.abc import Callable, Mapping

import numpy as np

from sb3_silfd.utils.jit import njit
from sb3_silfd.utils.observations import Observations

#: Arrays of equally many rows, by column name
Rows = Mapping[str, np.ndarray]

#: What a row holds: a step, or only the last observation of an episode, which either terminated or could have gone on
STEP, TERMINATED, TRUNCATED = 0, 1, 2
#: A growing store shares observations of this many bytes or more, such as images, with whoever gave them
MIN_SHARED_BYTES = 4096
#: The smallest ring in which no env's latest row is overwritten before its next step arrives has this many rows an env
ROWS_PER_ENV = 4

_LINKS: Rows = {"kind": np.zeros(0, np.int8), "to_next": np.zeros(0, np.int32)}


def obs_columns(obs: Observations) -> dict[str, np.ndarray]:
    """Observations as columns: ``obs``, or ``obs/key`` for each key of a Dict observation."""
    return {f"obs/{key}": value for key, value in obs.items()} if isinstance(obs, dict) else {"obs": obs}


def is_obs(name: str) -> bool:
    """Whether a column holds observations."""
    return name == "obs" or name.startswith("obs/")


class SharedColumn:
    """A column that refers to one array for each episode, and copies none. It can be read but not written."""

    def __init__(self, empty: np.ndarray):
        self.shape, self.dtype = empty.shape, empty.dtype
        self.arrays: list[np.ndarray] = []
        self._starts: list[int] = []

    def append(self, first_row: int, array: np.ndarray) -> None:
        """Let ``array`` hold the rows from ``first_row`` on. Its last row stands in for any that it lacks."""
        self._starts.append(first_row)
        self.arrays.append(np.asarray(array, self.dtype))

    def take(self, rows: np.ndarray, axis: int = 0) -> np.ndarray:
        """A copy of ``rows``, as from an array."""
        taken = np.empty((rows.size, *self.shape[1:]), self.dtype)
        for position, row in enumerate(rows.ravel().tolist()):
            episode = bisect_right(self._starts, row) - 1
            array = self.arrays[episode]
            taken[position] = array[min(row - self._starts[episode], len(array) - 1)]
        return taken.reshape(*rows.shape, *self.shape[1:])


class EpisodeStore:
    """
    Episodes in a store that grows, or in a ring that overwrites its oldest rows. The rows in use are ``0 .. len - 1``.

    An episode takes a row for each step, and one more for its last observation, so each observation is stored once.
    The column ``kind`` tells the two apart. ``to_next`` is the distance from a step to the next row of its episode, so
    episodes can interleave. A ring overwrites a row before the rows that follow it, so no link is ever stale.

    :param template: Arrays of no rows that give the shape and dtype of each column, with those of ``obs_columns``
    :param capacity: The rows of a ring, or None to grow. A ring claims memory from the system only as it fills.
    """

    def __init__(self, template: Rows, capacity: int | None = None):
        if capacity is not None and capacity < 1:
            raise ValueError(f"The buffer size must be at least 1, not {capacity}")
        self.template, self.capacity = dict(template), capacity
        #: The columns that a saved buffer holds
        self.saved = {**self.template, **_LINKS}
        self.columns: dict[str, np.ndarray] = dict(self.saved)
        #: How often the store has been emptied
        self.generation = 0
        self.clear()

    def clear(self) -> None:
        """Drop all episodes."""
        self.generation += 1
        #: Rows ever appended. A row's serial number is the number of those before it.
        self.n_appended = 0
        #: For each env of ``add_steps``, the row of its unfinished episode's latest observation, or -1
        self.tails = np.zeros(0, np.int64)
        for name, column in self.columns.items():
            empty = np.zeros((1, *column.shape[1:]), column.dtype)
            shared = self.capacity is None and is_obs(name) and empty.nbytes >= MIN_SHARED_BYTES
            self.columns[name] = SharedColumn(empty[:0]) if shared else empty[:0]  # type: ignore[assignment]

    def add_column(self, name: str, empty: np.ndarray) -> None:
        """Add a column that is not saved, for what can be computed again. It is 0 in each row until written."""
        self.columns[name] = np.zeros((len(self.columns["kind"]), *empty.shape[1:]), empty.dtype)

    def __len__(self) -> int:
        return self.n_appended if self.capacity is None else min(self.n_appended, self.capacity)

    @property
    def oldest(self) -> int:
        """The serial number of the oldest row held."""
        return self.n_appended - len(self)

    def rows_between(self, first_serial: int, stop_serial: int) -> np.ndarray:
        """The rows with these serial numbers, oldest first, as far as they are still held."""
        serials = np.arange(max(first_serial, self.oldest), stop_serial)
        return serials if self.capacity is None else serials % self.capacity

    def steps(self) -> np.ndarray:
        """The rows of all steps."""
        return np.flatnonzero(self.columns["kind"][: len(self)] == STEP)

    def take(self, name: str, rows: np.ndarray) -> np.ndarray:
        """A copy of these rows of a column."""
        return self.columns[name].take(rows, axis=0)

    def obs(self, rows: np.ndarray) -> Observations:
        """A copy of the observations in these rows."""
        if "obs" in self.columns:
            return self.take("obs", rows)
        return {name.removeprefix("obs/"): self.take(name, rows) for name in self.columns if is_obs(name)}

    def follow(self, rows: np.ndarray, n_steps: int) -> np.ndarray:
        """
        Each of ``rows`` and the next ``n_steps`` of its episode, shape (B, n_steps + 1).

        Past the episode's end, the row of its last observation repeats.
        """
        return _follow(_LINKS["to_next"], self.columns["to_next"], 0, rows, n_steps)

    def add_episode(self, episode: Rows, terminated: bool) -> np.ndarray:
        """
        Append a whole episode of T steps. Of more rows than a ring holds, the last are kept.

        :param episode: T or T + 1 rows for each column, with T actions. The last observation stands in for a missing one.
        :return: The rows written
        """
        n_steps = len(episode["action"])
        rows = self.reserve(n_steps + 1)
        skipped = n_steps + 1 - len(rows)
        for name, values in episode.items():
            column = self.columns[name]
            if isinstance(column, SharedColumn):
                column.append(int(rows[0]), values)
                continue
            column[rows[: len(values) - skipped]] = values[skipped:]
            if is_obs(name):
                column[rows[-1]] = values[-1]
        self.columns["to_next"][rows[:-1]] = rows[1:] - rows[:-1]
        self.columns["kind"][rows[-1]] = TERMINATED if terminated else TRUNCATED
        return rows

    def add_steps(
        self, obs: Observations, steps: Rows, next_obs: Observations, terminated: np.ndarray, dones: np.ndarray
    ) -> np.ndarray:
        """
        Append one step of each env to a ring (see ``ROWS_PER_ENV``). An unfinished episode counts as truncated.

        :param obs: Read only for the envs whose episode begins here; the others' are in the store already
        :param steps: The other columns, such as actions and rewards
        :param next_obs: Where an episode ended, its last observation
        :param dones: Which episodes ended with this step, for whatever reason
        :return: The steps' rows
        """
        rows = self.tails if len(self.tails) else np.full(len(dones), -1)
        columns, starting = self.columns, (rows < 0).nonzero()[0]
        if len(starting):
            rows[starting] = self.reserve(len(starting))
            for name, values in obs_columns(obs).items():
                columns[name][rows[starting]] = values[starting]
        next_rows = self.reserve(len(rows))
        for name, values in obs_columns(next_obs).items():
            columns[name][next_rows] = values
        for name, values in steps.items():
            columns[name][rows] = values
        self.tails = _link(columns["kind"], columns["to_next"], rows, next_rows, terminated, dones)
        return rows

    def cut_episodes(self) -> None:
        """Leave the unfinished episodes as they are: the next ``add_steps`` begins new ones."""
        self.tails = self.tails[:0]

    def reserve(self, n_rows: int) -> np.ndarray:
        """Append rows for the caller to fill, and return those that are held. All but their observations are 0."""
        self.n_appended += n_rows
        rows = self.rows_between(self.n_appended - n_rows, self.n_appended)
        allocated = len(self.columns["kind"])
        if len(self) > allocated:
            size = self.capacity or max(len(self), 2 * allocated)
            for name, column in self.columns.items():
                if not isinstance(column, SharedColumn):
                    self.columns[name] = np.zeros((size, *column.shape[1:]), column.dtype)
                    self.columns[name][:allocated] = column
        elif self.oldest:
            for name, column in self.columns.items():
                if not is_obs(name):
                    column[rows] = 0
        return rows


class NewRows:
    """Tells which rows have been appended to ``store`` since the last call. After the store was emptied, that is all."""

    def __init__(self, store: EpisodeStore):
        self.store = store
        self._generation = self._n_seen = 0

    def __bool__(self) -> bool:
        return self._n_seen != self.store.n_appended or self._generation != self.store.generation

    def __call__(self) -> np.ndarray:
        store = self.store
        first = self._n_seen if self._generation == store.generation else 0
        self._generation, self._n_seen = store.generation, store.n_appended
        return store.rows_between(first, store.n_appended)


class JoinedStores:
    """
    The demonstrations' store and the agent's, read as one. The agent's rows are numbered after the demonstrations'.

    Such numbers hold until demonstrations are added or replaced.
    """

    def __init__(self, demos: EpisodeStore, agent: EpisodeStore):
        self.demos, self.agent = demos, agent

    def __len__(self) -> int:
        return len(self.demos) + len(self.agent)

    def is_demo(self, rows: np.ndarray) -> np.ndarray:
        """Which of ``rows`` are the demonstrations'."""
        return rows < self.demos.n_appended

    def join(self, demo_rows: np.ndarray, agent_rows: np.ndarray) -> np.ndarray:
        """Rows of each store as rows of both."""
        return np.concatenate([demo_rows, agent_rows + self.demos.n_appended])

    def steps(self) -> np.ndarray:
        """The rows of all steps."""
        return self.join(self.demos.steps(), self.agent.steps())

    def split(self, rows: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
        """For each store, its own numbers for those of ``rows`` that it holds, and where they are among ``rows``."""
        is_demo = self.is_demo(rows)
        return [(rows[is_demo], is_demo), (rows[~is_demo] - len(self.demos), ~is_demo)]

    def gather(self, read: Callable[[EpisodeStore, np.ndarray], np.ndarray], rows: np.ndarray) -> np.ndarray:
        """Call ``read(store, its_rows)`` on each store, and put the results in the order of ``rows``, of shape (B,)."""
        (demo_rows, shown), (agent_rows, own) = self.split(rows)
        if not len(demo_rows) or not len(agent_rows):
            return read(self.demos, demo_rows) if len(demo_rows) else read(self.agent, agent_rows)
        values = read(self.demos, demo_rows)
        both = np.empty((len(rows), *values.shape[1:]), values.dtype)
        both[shown], both[own] = values, read(self.agent, agent_rows)
        return both

    def take(self, name: str, rows: np.ndarray) -> np.ndarray:
        """See ``EpisodeStore.take``."""
        first, second = self.demos.columns[name], self.agent.columns[name]
        shape = rows.shape + first.shape[1:]
        if isinstance(first, SharedColumn) or first.dtype == np.float16:  # which Numba lacks
            return self.gather(lambda store, own: store.take(name, own), rows.ravel()).reshape(shape)
        taken = np.empty(shape, first.dtype)
        _take(first.ravel(), second.ravel(), taken.ravel(), self.demos.n_appended, rows.ravel())
        return taken

    def obs(self, rows: np.ndarray) -> Observations:
        """See ``EpisodeStore.obs``."""
        if "obs" in self.agent.columns:
            return self.take("obs", rows)
        return {name.removeprefix("obs/"): self.take(name, rows) for name in self.agent.columns if is_obs(name)}

    def follow(self, rows: np.ndarray, n_steps: int) -> np.ndarray:
        """See ``EpisodeStore.follow``."""
        return _follow(self.demos.columns["to_next"], self.agent.columns["to_next"], self.demos.n_appended, rows, n_steps)


@njit
def _take(first: np.ndarray, second: np.ndarray, taken: np.ndarray, n_first: int, rows: np.ndarray) -> None:
    """Copy rows of two columns that are numbered as one. All three arrays are flat, so that one kernel fits any shape."""
    width = len(taken) // max(len(rows), 1)
    for k, row in enumerate(rows):
        is_first = row < n_first
        start = (row if is_first else row - n_first) * width
        if start < 0 or start + width > (len(first) if is_first else len(second)):
            raise IndexError("Row outside the stores")
        for offset in range(width):
            source = np.uint64(start + offset)
            taken[np.uint64(k * width + offset)] = first[source] if is_first else second[source]


@njit
def _follow(first_links: np.ndarray, second_links: np.ndarray, n_first: int, rows: np.ndarray, n_steps: int) -> np.ndarray:
    paths = np.empty((len(rows), n_steps + 1), np.int64)
    paths[:, 0] = rows
    for step in range(n_steps):
        for k in range(len(rows)):
            row = paths[k, step]
            paths[k, step + 1] = row + (first_links[row] if row < n_first else second_links[row - n_first])
    return paths


@njit
def _link(
    kinds: np.ndarray, to_next: np.ndarray, rows: np.ndarray, next_rows: np.ndarray, terminated: np.ndarray, dones: np.ndarray
) -> np.ndarray:
    """Make ``rows`` steps that lead to ``next_rows``, and return the new tails."""
    tails = np.empty(len(rows), np.int64)
    for env, row in enumerate(rows):
        kinds[row], to_next[row] = STEP, next_rows[env] - row
        kinds[next_rows[env]] = TERMINATED if terminated[env] else TRUNCATED
        tails[env] = -1 if dones[env] else next_rows[env]
    return tails
