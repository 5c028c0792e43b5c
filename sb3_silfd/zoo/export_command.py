"""``sb3-silfd export``"""

import argparse
from contextlib import closing, nullcontext
from importlib import import_module
from pathlib import Path

from sb3_silfd.zoo.arguments import add_run_arguments, check_output


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-silfd export", description="Write a model's deterministic policy as ONNX, from raw observations to actions."
    )
    parser.add_argument("model", metavar="MODEL", nargs="?", help="a saved model of this package, SB3 or sb3-contrib")
    parser.add_argument("--algo", metavar="NAME", type=str.lower, help="take this algorithm's run (default: silfd)")
    add_run_arguments(parser)
    parser.add_argument("-o", "--output", metavar="FILE", help="default: the model's path, ending in .onnx")
    parser.add_argument("--force", action="store_true", help="replace the output file if it exists")
    args = parser.parse_args(argv)
    if args.algo if args.model else not args.env:
        parser.error("name either a model, or a run with --env and --algo")

    from sb3_silfd.acting.archives import load_model
    from sb3_silfd.common.export.writer import export_model
    from sb3_silfd.zoo.saved_models import SavedModel, find_model

    for package in args.gym_packages:
        import_module(package)
    path = args.model or find_model(
        args.folder, args.algo or "silfd", args.env, args.exp_id, args.load_best, args.load_checkpoint
    )
    saved = SavedModel.at(path, args.env, args.vecnormalize)
    output = Path(args.output or f"{str(saved.path).removesuffix('.zip')}.onnx").expanduser()
    check_output(output, args.force)
    with closing(saved.make_env()) if saved.env_id or saved.vecnormalize else nullcontext() as env:
        signature = export_model(load_model(saved.path, "cpu"), output, env)
    print(f"Wrote {output}\n{signature}")
    if saved.settings.get("env_wrapper"):
        print(f"Its observations and actions are those of the env inside {saved.settings['env_wrapper']}.")
