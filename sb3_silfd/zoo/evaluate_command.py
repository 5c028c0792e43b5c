"""``sb3-silfd evaluate``"""

import argparse

from sb3_silfd.zoo.arguments import add_run_arguments, count
from sb3_silfd.zoo.demos_command import add_reading_arguments, reading_arguments
from sb3_silfd.zoo.yaml_file import parse_yaml


def _keyword(text: str) -> tuple[str, object]:
    key, _, value = text.partition(":")
    if not (key and value):
        raise argparse.ArgumentTypeError(f"expected KEY:VALUE, got {text!r}")
    return key, parse_yaml(value, f"--env-kwargs {key}")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-silfd evaluate",
        description="Play policies from the same starts, and compare the others with the first and with the demonstrations.",
    )
    parser.add_argument("policies", metavar="POLICY", nargs="*", help="a saved model, or a function as in my_module:operator")
    parser.add_argument(
        "--algo", metavar="NAME", type=str.lower, nargs="+", help="take these algorithms' runs (default: silfd)"
    )
    add_run_arguments(parser)
    parser.add_argument("-n", "--n-episodes", metavar="N", type=count, default=100, help="for each policy (default: 100)")
    parser.add_argument("--seed", type=int, default=0, help="chooses the starts (default: 0)")
    parser.add_argument("--stochastic", action="store_true", help="sample the models' actions")
    parser.add_argument("--max-episode-steps", metavar="N", type=count, help="default: the env's time limit, or else 10,000")
    parser.add_argument("--env-kwargs", metavar="KEY:VALUE", type=_keyword, nargs="+", default=[], help="override the runs'")
    parser.add_argument("--demos", metavar="SOURCE", nargs="+", help="to show beside the policies (default: the run's)")
    parser.add_argument("--allow-pickle", action="store_true", help="read demonstrations from pickles, which can run any code")
    add_reading_arguments(parser)
    args = parser.parse_args(argv)
    if args.seed < 0:
        parser.error(f"--seed must be 0 or more, not {args.seed}")
    if not args.env and (args.algo or not args.policies):
        parser.error("name the policies to evaluate, or a run with --env")

    from sb3_silfd.zoo.comparison import compare

    reading = {"source": args.demos, "allow_pickle": args.allow_pickle, **reading_arguments(args)} if args.demos else None
    print(compare(args, reading))
