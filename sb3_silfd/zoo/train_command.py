"""``sb3-silfd train``"""

from sb3_silfd.zoo.launch import check_env, zoo_parser

ZOO_FLAGS = """
  -n STEPS              train for this many timesteps
  -P                    show a progress bar
  -params KEY:VALUE ... override hyperparameters, as in -params base:a2c learning_rate:lin_1e-3
  -conf FILE            read hyperparameters from your own YAML file
  -f FOLDER             log folder (default: logs)
  -i MODEL.zip          resume a run, with its settings, demos, buffer and normalisation
  --seed N, --device NAME, --eval-freq STEPS, --save-freq STEPS, -tb FOLDER
  -optimize             search hyperparameters with Optuna and write the best as a YAML file
  --n-trials N, --storage URL, --study-name NAME

example:
  sb3-silfd train --algo silfd --env MyEnv-v0 --gym-packages mine --demos mine.hdf5 -P"""


def main(argv: list[str]) -> None:
    parser = zoo_parser("train", "Train an agent. Ctrl-C stops and saves it.", ZOO_FLAGS)
    parser.add_argument(
        "--demos", metavar="SOURCE", nargs="+", help="files, folders or Minari ids (default: those of a SILfD/... task)"
    )
    parser.add_argument("--allow-pickle", action="store_true", help="unpickle demo files, which can run code from them")
    args, rest = parser.parse_known_args(argv)

    from sb3_silfd.zoo.adapter import register, run_zoo_script
    from sb3_silfd.zoo.config import check_algo
    from sb3_silfd.zoo.training import Training

    check_env(args.env, args.gym_packages)
    check_algo(args.algo)
    register(args.algo)
    flags = {"allow_pickle": True} if args.allow_pickle else {}
    if args.demos:
        flags["demos"] = args.demos[0] if len(args.demos) == 1 else args.demos

    packages = ["--gym-packages", *args.gym_packages] if args.gym_packages else []
    argv = ["--algo", args.algo, "--env", args.env, *rest, *packages]
    run_zoo_script("train", argv, ExperimentManager=type("Training", (Training,), {"flags": flags}))
