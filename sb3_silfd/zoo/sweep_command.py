"""``sb3-silfd sweep``"""

import argparse
import os
import shlex
from itertools import compress
from pathlib import Path

from sb3_silfd.zoo.arguments import count
from sb3_silfd.zoo.launch import heavy_imports, selected

EXAMPLE = """\
a sweep file:
  envs: [SILfD/Chain-v0]
  seeds: 3
  n_timesteps: 1e4
  demos:
    clean: {n_useless: 0}       # the task's own; or a file, a folder, a Minari id, a list of them
    diluted: {n_useless: 99}
  methods:
    SILfD: {algo: silfd}
    SILfD on A2C: {algo: silfd, base: a2c}
    PPO: {algo: ppo}"""


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-silfd sweep",
        description="Train methods x envs x demo sets x seeds. Run it again to go on: finished runs are skipped.",
        epilog=EXAMPLE,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("file", type=Path, help="the sweep's YAML file")
    parser.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="default: results/ and the file's name")
    where = parser.add_mutually_exclusive_group()
    where.add_argument("-j", "--jobs", type=int, metavar="N", help="runs at a time (default: one a core)")
    where.add_argument("--ray", metavar="ADDRESS", help="run on this Ray cluster: HOST:PORT, or auto")
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="only these methods, envs or demo sets")
    parser.add_argument("--seeds", nargs="+", type=int, metavar="N", help="these seeds, in place of the file's")
    parser.add_argument("-n", "--n-timesteps", type=count, metavar="STEPS", help="this budget for every run, as for a trial")
    parser.add_argument("--data", type=Path, default=Path(), metavar="FOLDER", help="where the file's demo paths start")
    parser.add_argument("--rerun", action="store_true", help="repeat finished runs too, as after a change of code")
    parser.add_argument("--dry-run", action="store_true", help="list the runs and train nothing")
    args = parser.parse_args(argv)
    if args.jobs is not None and args.jobs < 1:
        parser.error("--jobs must be at least 1")
    if not args.data.is_dir():
        parser.error(f"--data takes a folder, and {args.data} is none")
    for library in ("OMP", "MKL", "OPENBLAS"):  # each run has one core; workers read these when they import NumPy
        os.environ.setdefault(f"{library}_NUM_THREADS", "1")

    with heavy_imports():
        from sb3_silfd.zoo.results import FILE_NAME
        from sb3_silfd.zoo.sweep import Sweep
        from sb3_silfd.zoo.sweep_file import read_sweep

    runs = read_sweep(args.file, args.data, args.seeds, args.n_timesteps)
    chosen = list(compress(runs, selected([(run.method, run.env, run.demos) for run in runs], args.only)))
    output = args.output or Path("results", args.file.stem)
    sweep = Sweep(runs, output)
    todo = [run for run in chosen if args.rerun or not sweep.is_finished(run)]
    print(f"{len(chosen)} runs: {len(chosen) - len(todo)} finished, {len(todo)} to do", flush=True)
    if args.dry_run:
        for run in todo:
            print(f"{run}: {run.settings['n_timesteps']:,} timesteps")
        return
    failed = sweep.execute(chosen, args.jobs, args.ray, args.rerun)
    print(f"Results: {output / FILE_NAME}. Draw them with: sb3-silfd plot {shlex.quote(str(output))}")
    if failed:
        raise ValueError(f"{len(failed)} of {len(todo)} runs failed. Running the sweep again retries them.")
