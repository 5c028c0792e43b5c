"""Times sb3_silfd and its baselines in turn on the same cores. Rows that the results file has already are skipped."""

import argparse
import multiprocessing
import os
import re
import time
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from statistics import median

import pandas as pd
import torch as th

from benchmarks.speed_races import GPU_RACES, RACES, Race, Run
from sb3_silfd.utils.files import atomic_write

RESULTS = Path(__file__).parent / "results"
MAX_ROUNDS = 3
#: No further round of a row starts after this long
MAX_SECONDS = 15
THREAD_VARIABLES = ("OMP_NUM_THREADS", "MKL_NUM_THREADS", "OPENBLAS_NUM_THREADS")


def measure(race: Race, scale: float) -> dict[str, str | float]:
    """A row of the results: the medians of the rounds."""
    # On one core, CPU time is what the wall clock would show on an idle machine
    clock = time.perf_counter if race.all_cores else time.process_time

    def timed(run: Run, steps: int, seed: int) -> tuple[int, float]:
        start = clock()
        return run(max(int(steps * scale), 64), seed), clock() - start

    ours, theirs = race.prepare()
    # Short runs finish the imports and compile the kernels
    timed(ours, min(race.baseline_steps, race.steps // 16), 0), timed(theirs, 1, 0)
    rounds, start = [], clock()
    while len(rounds) < MAX_ROUNDS and clock() - start < MAX_SECONDS:
        steps, seconds = timed(ours, race.steps, len(rounds))
        baseline_steps, baseline_seconds = timed(theirs, race.baseline_steps, len(rounds))
        rate, baseline_rate = steps / seconds, baseline_steps / baseline_seconds
        rounds.append((seconds, rate, baseline_rate, rate / baseline_rate))
    names = ("seconds", "steps_per_second", "baseline_steps_per_second", "speedup")
    medians = {name: round(median(values), 2) for name, values in zip(names, zip(*rounds, strict=True), strict=True)}
    return {"work": race.name, "baseline": race.baseline, "steps": steps, "rounds": len(rounds), **medians}


def measure_in_new_process(race: Race, scale: float) -> dict[str, str | float]:
    """The libraries size their thread pools on import, by the cores and variables that the process inherits."""
    for name in THREAD_VARIABLES:
        os.environ.pop(name, None)
    if not race.all_cores:
        os.environ.update(dict.fromkeys(THREAD_VARIABLES, "1"))
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, cores if race.all_cores else {max(cores)})
    try:
        with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
            return pool.submit(measure, race, scale).result()
    finally:
        os.sched_setaffinity(0, cores)


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m benchmarks.speed", description=__doc__)
    parser.add_argument("pattern", nargs="?", default="", help="only the rows that match this regular expression")
    parser.add_argument("--rerun", action="store_true", help="measure those rows even if they have results")
    parser.add_argument("--scale", type=float, default=1.0, help="multiplies the length of each run")
    parser.add_argument("--gpu", action="store_true", help="the rows that need a GPU, in place of the others")
    parser.add_argument("-o", "--output", type=Path, help="the results file")
    args = parser.parse_args()
    if args.gpu and not th.cuda.is_available():
        parser.error("--gpu needs a GPU, and torch finds none")
    races = GPU_RACES if args.gpu else RACES
    args.output = args.output or RESULTS / ("speed_gpu.csv" if args.gpu else "speed.csv")

    rows = {row["work"]: row for row in pd.read_csv(args.output).to_dict("records")} if args.output.exists() else {}
    for race in races:
        if re.search(args.pattern, race.name) and (args.rerun or race.name not in rows):
            rows[race.name] = row = measure_in_new_process(race, args.scale)
            print(f"{race.name}: {row['steps_per_second']:,.0f} steps/s, {row['speedup']}x {race.baseline}", flush=True)
            with atomic_write(args.output) as file:
                pd.DataFrame([rows[race.name] for race in races if race.name in rows]).to_csv(file, index=False)


if __name__ == "__main__":
    main()
