"""``sb3-silfd train``"""

import argparse
import math

from sb3_silfd.zoo.demos_command import add_reading_arguments, reading_arguments
from sb3_silfd.zoo.launch import check_env, heavy_imports, zoo_parser

ZOO_FLAGS = """
  -n STEPS              train for this many timesteps
  -P                    show a progress bar
  -params KEY:VALUE ... override hyperparameters, as in -params base:a2c learning_rate:lin_1e-3
  -conf FILE            read hyperparameters from your own YAML file
  -f FOLDER             log folder (default: logs)
  -i MODEL.zip          start a new run from a model, with its settings, demos, buffer and normalisation
  --seed N, --device NAME, --eval-freq STEPS, --save-freq STEPS, -tb FOLDER
  -optimize             search hyperparameters with Optuna and write the best as a YAML file
  --n-trials N, --storage URL, --study-name NAME

example:
  sb3-silfd train --algo silfd --env MyEnv-v0 --gym-packages mine --demos mine.hdf5 -P"""


def _parser() -> argparse.ArgumentParser:
    parser = zoo_parser("train", "Train an agent. Ctrl-C or SIGTERM stops and saves it.", ZOO_FLAGS)
    parser.add_argument(
        "--demos", metavar="SOURCE", nargs="+", help="files, folders or Minari ids (default: those of a SILfD/... task)"
    )
    parser.add_argument("--allow-pickle", action="store_true", help="unpickle demo files, which can run code from them")
    add_reading_arguments(parser)
    parser.add_argument(
        "--resume",
        metavar="FOLDER",
        nargs="?",
        const=True,
        help="go on with a stopped or killed run (default: the latest, of --seed if given; a new one if there is none)",
    )
    parser.add_argument(
        "--checkpoint-minutes", metavar="N", type=float, default=3, help="time between checkpoints; 0 for none (default: 3)"
    )
    parser.add_argument(
        "--trial-id", metavar="N", type=int, help="train with this trial's values; needs --storage, --study-name"
    )
    # The zoo's, which also say what run is meant
    parser.add_argument("-f", "--log-folder", default="logs", help=argparse.SUPPRESS)
    parser.add_argument("--seed", type=int, default=-1, help=argparse.SUPPRESS)
    return parser


def main(argv: list[str]) -> None:
    parser = _parser()
    args, rest = parser.parse_known_args(argv)
    if not args.checkpoint_minutes >= 0:
        parser.error("--checkpoint-minutes must be 0 or more")

    with heavy_imports():
        import torch._dynamo  # noqa: F401  (torch imports it with its first optimizer)

        from sb3_silfd.zoo.adapter import register, run_zoo_script
        from sb3_silfd.zoo.checkpoints import RunFolder
        from sb3_silfd.zoo.config import check_algo
        from sb3_silfd.zoo.resumption import Resumption
        from sb3_silfd.zoo.training import Flags, Training

    settings = {"allow_pickle": True} if args.allow_pickle else {}
    if args.demos:
        settings["demos"] = args.demos[0] if len(args.demos) == 1 else args.demos
    seed, resumed = args.seed if args.seed >= 0 else None, None
    if args.resume is True and (resumed := RunFolder.latest(args.log_folder, args.algo, args.env, seed)) is None:
        print("There is no run to resume, so a new one begins")
    elif isinstance(args.resume, str) and not (resumed := RunFolder(args.resume, args.env)).arguments():
        raise FileNotFoundError(f"{args.resume} is not the folder of a run on {args.env}")
    saved = resumed.arguments() if resumed else {}
    if saved.get("algo", args.algo) != args.algo:
        raise ValueError(f"{args.resume} is a run of {saved['algo']}: name it with --algo")
    packages = args.gym_packages or saved.get("gym_packages") or []
    check_env(args.env, packages)
    check_algo(args.algo)
    register(args.algo)

    # Of a flag that is given twice, the last counts
    argv = ["--algo", args.algo, "--env", args.env, f"--log-folder={args.log_folder}", *(resumed.flags() if resumed else ())]
    argv += [*rest, *([] if seed is None else [f"--seed={seed}"])]
    argv += ["--gym-packages", *packages] if packages else []
    flags = Flags(settings, reading_arguments(args), 60 * args.checkpoint_minutes or math.inf, resumed, args.trial_id)
    with flags.cleanup:
        manager = type("Manager", (Resumption if resumed else Training,), {"flags": flags})
        run_zoo_script("train", argv, ExperimentManager=manager)
