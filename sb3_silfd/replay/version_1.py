"""Reading buffers of format 1, whose arrays ``column:<name>`` hold the demonstrations' rows and then the agent's ring."""

from collections.abc import Iterator

import numpy as np

from sb3_silfd.replay.demos import DemoInfo
from sb3_silfd.replay.files import BufferFile, ColumnReader, read_episodes
from sb3_silfd.replay.store import STEP, TERMINATED, EpisodeStore, Rows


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
