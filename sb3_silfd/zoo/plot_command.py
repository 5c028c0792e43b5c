"""``sb3-silfd plot``"""

import argparse
from pathlib import Path
from typing import Any

from sb3_silfd.utils.files import atomic_write
from sb3_silfd.zoo.launch import selected

EXAMPLES = """\
examples:
  sb3-silfd plot results/chain      a sweep: learning curves, final scores, final return by demo set
  sb3-silfd plot logs               the same for the runs of `sb3-silfd train`
  sb3-silfd plot logs/silfd/SILfD-Chain-v0_1/SILfD-Chain-v0.zip      which demonstrations helped this model"""


def _save(figure: Any, path: Path) -> None:
    with atomic_write(path) as file:
        figure.savefig(file, format=path.suffix[1:], dpi=110)
    print(f"Wrote {path}")


def _plot_model(path: Path, output: Path, suffix: str) -> None:
    from sb3_silfd.acting.archives import load_model
    from sb3_silfd.zoo.report_figure import plot_demo_report

    model = load_model(path, device="cpu")
    if not hasattr(model, "demo_report"):
        raise ValueError(f"{path} holds a {type(model).__name__} model, which keeps no demo report. SILfD and SILfIL do.")
    report = model.demo_report()
    print(report)
    _save(plot_demo_report(report), output / f"demo_report.{suffix}")


def _plot_results(args: argparse.Namespace, output: Path) -> None:
    from sb3_silfd.zoo.figures import CURVE_AXES, plot_curves, plot_final
    from sb3_silfd.zoo.results import read_results
    from sb3_silfd.zoo.scores import markdown, score_table

    results = read_results(*args.sources)
    results = results[selected(results[["method", "env", "demos"]].to_numpy().tolist(), args.only)]
    finished = results[results["status"] == "finished"]
    if finished.empty:
        raise ValueError("These results hold no finished run")
    table = markdown(score_table(results))
    print(table)
    with atomic_write(output / "scores.md") as file:
        file.write(table.encode())
    print(f"Wrote {output / 'scores.md'}")
    axes = args.x or list(CURVE_AXES)
    sets = finished[finished["demos"] != ""].drop_duplicates(["env", "demos"]).groupby("env")
    if not args.x and (sets.size() > 1).any():
        axes.append(next(x for x in ("n_useless", "n_good", "demos") if (sets[x].nunique() == sets.size()).all()))
    for x in axes:
        plot, name = (plot_curves, "curves") if x in CURVE_AXES else (plot_final, "final")
        _save(plot(results, x), output / f"{name}_{x}.{args.format}")


def main(argv: list[str]) -> None:
    parser = argparse.ArgumentParser(
        prog="sb3-silfd plot",
        description="Draw results and print their final scores, or draw a model's demo report.",
        epilog=EXAMPLES,
        formatter_class=argparse.RawDescriptionHelpFormatter,
    )
    parser.add_argument("sources", nargs="+", type=Path, metavar="SOURCE", help="results.csv files or folders; or a model")
    parser.add_argument("-o", "--output", type=Path, metavar="FOLDER", help="default: that of the first source")
    parser.add_argument(
        "--x",
        nargs="+",
        choices=["steps", "seconds", "n_useless", "n_good", "demos"],
        metavar="AXIS",
        help="curves against steps or seconds; final return against n_useless, n_good or demos (default: all that apply)",
    )
    parser.add_argument("--only", nargs="+", default=[], metavar="NAME", help="only these methods, envs or demo sets")
    parser.add_argument("--format", choices=["png", "svg", "pdf"], default="png", help="default: png")
    args = parser.parse_args(argv)
    first = args.sources[0]
    for source in args.sources:
        if not source.exists():
            raise FileNotFoundError(f"{source} does not exist")
    if args.output and args.output.suffix in (".png", ".svg", ".pdf"):
        parser.error("-o takes a folder, since there can be several pictures")
    output = args.output or (first if first.is_dir() else first.parent)
    if first.suffix != ".zip":
        _plot_results(args, output)
    elif len(args.sources) == 1:
        _plot_model(first, output, args.format)
    else:
        parser.error("a demo report is drawn for one model at a time")
