"""Running a sweep: what is left to do, progress, and the results file."""

import json
import os
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path

from filelock import FileLock, Timeout
from tqdm import tqdm

from sb3_silfd.utils.files import atomic_write
from sb3_silfd.zoo.results import FILE_NAME, read_outcomes, run_rows, write_results
from sb3_silfd.zoo.sweep_file import Run
from sb3_silfd.zoo.workers import LOG_NAME, Outcome, run_locally, run_on_ray


class Sweep:
    """
    :param runs: All runs of a sweep file
    :param output: The folder for ``results.csv``, and under ``runs/`` for each run's model, logs and outcome
    """

    def __init__(self, runs: Sequence[Run], output: Path):
        self.runs, self.output = runs, output
        self.runs_folder = output.resolve() / "runs"
        # The results file may have come without `runs/`, as from version control
        self.outcomes: dict[str, Outcome] = read_outcomes(output / FILE_NAME) if (output / FILE_NAME).is_file() else {}
        self.outcomes |= {run.name: json.loads(self._record(run).read_bytes()) for run in runs if self._record(run).is_file()}

    def _record(self, run: Run) -> Path:
        # Beside the run's folder, which a rerun empties
        return self.runs_folder / f"{run.name}.json"

    def is_finished(self, run: Run) -> bool:
        return "curve" in self.outcomes.get(run.name, {})

    def write_results(self) -> None:
        """Write the outcomes that there are of the file's runs."""
        rows = []
        for run in self.runs:
            if (name := run.name) in self.outcomes:
                labels = {key: getattr(run, key) for key in ("method", "algo", "env", "demos", "seed")} | {"run": name}
                rows += run_rows(labels, run.settings, self.outcomes[name])
        if rows:
            write_results(self.output / FILE_NAME, rows)

    def execute(self, todo: Sequence[Run], jobs: int | None, ray_address: str | None) -> list[Run]:
        """
        :param todo: The runs to carry out
        :param jobs: How many local processes at a time; by default one a core
        :param ray_address: The Ray cluster to use instead
        :return: The runs that failed
        """
        self.runs_folder.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.runs_folder / ".lock").acquire(timeout=0)
        except Timeout:
            raise ValueError(f"Another sweep is writing to {self.output}") from None
        todo = list({run.name: run for run in todo}.values())
        cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
        if ray_address and todo:
            outcomes = run_on_ray(todo, self.runs_folder, ray_address)
        else:
            outcomes = run_locally(todo, self.runs_folder, jobs or cores)
        failed = []
        with lock, closing(outcomes), tqdm(total=len(todo), unit="run", smoothing=0, disable=not todo) as progress:
            for run in todo:  # so that a stopped `--rerun` leaves no old outcome to pass for a new one
                self._record(run).unlink(missing_ok=True)
                self.outcomes.pop(run.name, None)
            self.write_results()
            for run, outcome in outcomes:
                with atomic_write(self._record(run)) as file:
                    file.write(json.dumps(outcome).encode())
                self.outcomes[run.name] = outcome
                self.write_results()
                progress.update()
                if "error" in outcome:
                    failed.append(run)
                    progress.write(f"{run}: FAILED, {outcome['error']} (see {self.output / 'runs' / run.name / LOG_NAME})")
                else:
                    progress.write(f"{run}: return {outcome['curve'][-1]['return']:.6g}")
        return failed
