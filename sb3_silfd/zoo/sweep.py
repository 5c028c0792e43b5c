"""Running a sweep: what is left to do, progress, and the results file."""

import json
import math
import os
from collections.abc import Sequence
from contextlib import closing
from itertools import count
from pathlib import Path
from typing import Any

from tqdm import tqdm

from sb3_silfd.utils.files import atomic_write
from sb3_silfd.zoo.launch import exclusive
from sb3_silfd.zoo.results import FILE_NAME, Labels, read_runs, run_rows, write_results
from sb3_silfd.zoo.sweep_file import Run
from sb3_silfd.zoo.workers import LOG_NAME, Outcome, run_locally, run_on_ray

Rows = list[dict[str, Any]]


class Sweep:
    """
    Keeps ``results.csv``, which has the latest result for each method, env, demo set and seed that was ever run.

    A finished result that makes way for another goes to a results file under ``replaced/``. None is deleted.

    :param runs: All runs of a sweep file
    :param output: The folder for the results, and under ``runs/`` for each run's model, logs and outcome
    """

    def __init__(self, runs: Sequence[Run], output: Path):
        self.runs, self.output = runs, output
        self.runs_folder = output.resolve() / "runs"
        self._read()

    def _read(self) -> None:
        path = self.output / FILE_NAME
        self.results: dict[Labels, Rows] = read_runs(path) if path.is_file() else {}
        self._finished = {rows[-1]["run"]: rows for rows in self.results.values() if rows[-1]["status"] == "finished"}

    def _write(self) -> None:
        order = {run.labels[:3]: number for number, run in enumerate(self.runs)}
        cases = sorted(self.results, key=lambda labels: (labels[3], order.get(labels[:3], math.inf)))  # by seed, as they run
        if cases or (self.output / FILE_NAME).exists():
            write_results(self.output / FILE_NAME, (row for labels in cases for row in self.results[labels]))

    def _record(self, run: Run) -> Path:
        return self.runs_folder / f"{run.name}.json"

    def _rows(self, run: Run, outcome: Outcome | None = None) -> Rows:
        """The rows of a new ``outcome``, or else of the run's finished result, under whichever labels that was computed."""
        labels = {key: getattr(run, key) for key in ("method", "algo", "env", "demos", "seed")} | {"run": run.name}
        if outcome is None and run.name in self._finished:  # the results may have come without `runs/`, as in a clone
            return [row | labels for row in self._finished[run.name]]
        return run_rows(labels, run.settings, outcome or json.loads(self._record(run).read_bytes()))

    def is_finished(self, run: Run) -> bool:
        record = self._record(run)
        return run.name in self._finished or (record.is_file() and "curve" in json.loads(record.read_bytes()))

    def _make_way(self, chosen: Sequence[Run], todo: Sequence[Run]) -> None:
        """Leave only what holds for the chosen runs in their places, so that no old result can pass for a new one."""
        names, places, listed = {run.name for run in chosen}, {run.labels for run in chosen}, {run.labels for run in self.runs}
        valid = names - {run.name for run in todo}
        standing = {run.labels: self._rows(run) for run in chosen if run.name in valid}
        # A result with a chosen run's name, under labels that the file no longer has, was renamed
        leaving = [
            self.results.pop(labels)
            for labels, rows in list(self.results.items())
            if labels in places or (labels not in listed and rows[-1]["run"] in names)
        ]
        if replaced := [rows for rows in leaving if rows[-1]["status"] == "finished" and rows[-1]["run"] not in valid]:
            path = next(path for path in (self.output / "replaced" / f"{n}.csv" for n in count(1)) if not path.exists())
            write_results(path, (row for rows in replaced for row in rows))
            print(f"The results of {len(replaced)} earlier runs are kept in {path}")
        for run in todo:
            self._record(run).unlink(missing_ok=True)
        self.results |= standing
        self._write()

    def execute(
        self, chosen: Sequence[Run], jobs: int | None, ray_address: str | None = None, rerun: bool = False
    ) -> list[Run]:
        """
        :param chosen: The runs to have results of
        :param jobs: How many local processes at a time; by default one a core
        :param ray_address: The Ray cluster to use instead
        :param rerun: Repeat those that are finished too
        :return: The runs that failed
        """
        self.runs_folder.mkdir(parents=True, exist_ok=True)
        with exclusive(self.runs_folder / ".lock", f"Another sweep is writing to {self.output}"):
            self._read()
            todo = list({run.name: run for run in chosen if rerun or not self.is_finished(run)}.values())
            self._make_way(chosen, todo)
            cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
            if ray_address and todo:
                outcomes = run_on_ray(todo, self.runs_folder, ray_address)
            else:
                outcomes = run_locally(todo, self.runs_folder, jobs or cores)
            failed = []
            with closing(outcomes), tqdm(total=len(todo), unit="run", smoothing=0, disable=not todo) as progress:
                for run, outcome in outcomes:
                    with atomic_write(self._record(run)) as file:
                        file.write(json.dumps(outcome).encode())
                    self.results |= {same.labels: self._rows(same, outcome) for same in chosen if same.name == run.name}
                    self._write()
                    progress.update()
                    if "error" in outcome:
                        failed.append(run)
                    progress.write(f"{run}: {self._summary(run, outcome)}")
        return failed

    def _summary(self, run: Run, outcome: Outcome) -> str:
        if "error" in outcome:
            return f"FAILED, {outcome['error']} (see {self.output / 'runs' / run.name / LOG_NAME})"
        last = outcome["curve"][-1]
        success = "" if math.isnan(last["success_rate"]) else f", success {last['success_rate']:.0%}"
        return f"return {last['return']:.6g}{success}, {last['seconds']:.1f} s"
