"""Reading buffers of format 1, whose arrays ``column:<name>`` hold the demonstrations' rows and then the agent's ring."""

from collections.abc import Iterator
from functools import cached_property

import numpy as np

from sb3_silfd.demonstrations import ranking_scores
from sb3_silfd.replay.demos import DemoInfo
from sb3_silfd.replay.files import BufferFile, ColumnReader, read_episodes
from sb3_silfd.replay.store import ROWS_PER_ENV, STEP, TERMINATED, TRUNCATED, EpisodeStore, Rows, is_obs


class SILFile(BufferFile):
    """Its rows are laid out as today's, but without links."""

    def _open(self, template: Rows) -> dict[str, ColumnReader]:
        readers = self.columns("column", {**template, **dict.fromkeys(("kind", "return", "score"), np.zeros(0))})
        return {name: readers[name] for name in (*template, "kind")}

    def agent(self, template: Rows) -> EpisodeStore:
        store = EpisodeStore(template, self.header["capacity"])
        rows = store.reserve(self.header["n_appended"])
        for name, reader in self._open(template).items():
            reader.skip(self.header["n_pinned"])
            reader.read(len(store), store.columns[name])
        store.columns["to_next"][rows[:-1]] = np.diff(rows) * (store.take("kind", rows[:-1]) == STEP)
        return store

    def demos(self, template: Rows) -> Iterator[tuple[Rows, DemoInfo]]:
        readers = self._open(template)
        kinds = readers.pop("kind").read(self.header["n_pinned"])
        ends = kinds.nonzero()[0]
        lengths, scores = np.diff(ends, prepend=-1) - 1, self.archive["column:score"][ends]
        fields = lengths, kinds[ends] == TERMINATED, self.extras["demo_returns"], scores
        return read_episodes(readers, [DemoInfo(*info) for info in zip(*fields, strict=True)])


class TransitionFile(BufferFile):
    """A row holds a step with both of its observations. The last step of an episode has no link to a next one."""

    def _open(self, template: Rows) -> dict[str, ColumnReader]:
        old_names = {name: f"{name}s" if name in ("action", "reward") else name for name in template}
        columns = {old_names[name]: empty for name, empty in template.items()}
        columns |= {f"next_{name}": empty for name, empty in template.items() if is_obs(name)}
        readers = self.columns("column", columns | dict.fromkeys(("terminated", "to_next"), np.zeros(0)))
        return readers | {name: readers[old_name] for name, old_name in old_names.items()}

    @cached_property
    def _endings(self) -> tuple[np.ndarray, np.ndarray]:
        return self.archive["column:to_next"], self.archive["column:terminated"]

    def agent(self, template: Rows) -> EpisodeStore:
        """It also converts the priorities in ``extras``. The ring grows where the episodes' last rows need the room."""
        readers, n_pinned = self._open(template), self.header["n_pinned"]
        to_next, terminated = (column[n_pinned:] for column in self._endings)
        is_last, tails = to_next == 0, self.extras["tails"]
        # Each old row's new one: oldest first, with a row for the last observation after each episode's last step
        oldest_first = np.roll(np.arange(len(to_next)), -(self.header["n_appended"] % self.header["capacity"]))
        sizes, rows = 1 + is_last[oldest_first], np.zeros(len(to_next), np.int64)
        rows[oldest_first] = np.cumsum(sizes) - sizes
        store = EpisodeStore(template, max(self.header["capacity"], int(sizes.sum()), ROWS_PER_ENV * len(tails)))
        store.reserve(int(sizes.sum()))
        for name in template:
            readers[name].skip(n_pinned)
            for place, values in readers[name].pieces(len(rows)):
                store.columns[name][rows[place]] = values
        for name in filter(is_obs, template):
            readers[f"next_{name}"].skip(n_pinned)
            for place, values in readers[f"next_{name}"].pieces(len(rows)):
                store.columns[name][rows[place][is_last[place]] + 1] = values[is_last[place]]
        store.columns["kind"][rows[is_last] + 1] = np.where(terminated[is_last], TERMINATED, TRUNCATED)
        store.columns["to_next"][rows] = rows[np.arange(len(rows)) + to_next] - rows + is_last
        store.tails = np.array([-1 if tail < 0 else rows[tail - n_pinned] + 1 for tail in tails], np.int64)

        demo_masses, agent_masses = np.split(self.extras["masses"], [n_pinned])
        self.extras["demo_masses"] = np.insert(demo_masses, self._demo_stops(), 0)
        self.extras["agent_masses"] = np.bincount(rows, agent_masses, len(store))
        return store

    def _demo_stops(self) -> np.ndarray:
        return np.flatnonzero(self._endings[0][: self.header["n_pinned"]] == 0) + 1

    def demos(self, template: Rows) -> Iterator[tuple[Rows, DemoInfo]]:
        readers, stops = self._open(template), self._demo_stops()
        lengths, terminated = np.diff(stops, prepend=0), self._endings[1][stops - 1]
        returns = np.array([part.sum(dtype=np.float64) for part in np.split(self.archive["column:rewards"], stops)[:-1]])
        for fields in zip(lengths, terminated, returns, ranking_scores(returns, lengths, terminated, 0), strict=True):
            info, episode = DemoInfo(*fields), {}
            for name, empty in template.items():
                values = np.empty((info.n_steps + is_obs(name), *empty.shape[1:]), empty.dtype)
                episode[name] = readers[name].read(info.n_steps, values)
                if is_obs(name):
                    readers[f"next_{name}"].skip(info.n_steps - 1)
                    readers[f"next_{name}"].read(1, values[-1:])
            yield episode, info
