"""The manual's tables are those of the committed results."""

import pytest

from benchmarks import report
from sb3_silfd.zoo.results import run_rows, write_results


@pytest.mark.parametrize("path", report.PAGES, ids=lambda path: path.stem)
def test_tables_match_the_committed_results(path):
    page = path.read_text(encoding="utf-8")
    assert report.with_tables(page) == page, "Run: python -m benchmarks.report"


@pytest.fixture
def table(tmp_path, monkeypatch):
    """The rows that a comment gives for three seeds, evaluated at 0, 100 and 200 steps."""
    curves = {"Ours": [(0, 10, 10), (0, 16, 12), (0, 2, 14)], "Theirs": [(0, 1, 5), (0, 1, 6), (0, 1, 7)]}
    rows = []
    for method, seeds in curves.items():
        for seed, returns in enumerate(seeds):
            curve = [{"timesteps": 100 * n, "seconds": 2 * n, "return": value} for n, value in enumerate(returns)]
            rows += run_rows({"method": method, "env": "Task-v0", "seed": seed}, {}, {"curve": curve, "demo_mean": 3})
    write_results(tmp_path / "made_up" / "results.csv", rows)
    monkeypatch.setattr(report, "RESULTS", tmp_path)

    def write(kind, arguments):
        page = report.with_tables(f"Text\n<!-- {kind}: {{sweep: made_up, {arguments}}} -->\n| stale |\n<!-- end -->\n")
        return [line.strip("| ").replace(" | ", ": ") for line in page.splitlines()[5:-2]]

    return write


@pytest.mark.parametrize(
    ("arguments", "rows"),
    [
        # Student's t is 4.303 for three seeds: deviations of 2 and 1 give half-widths of 4.97 and 2.48
        ("demos: true", ["Demonstrations: 3", "Ours: 12 ± 5", "Theirs: 6 ± 2.48"]),
        ("minus: Theirs, names: {Ours: Gain}", ["Gain: 6 ± 2.48"]),
        ("until: 100, statistic: median", ["Ours: 10 (2 to 16)", "Theirs: 1"]),
        ("steps_to: 7, statistic: median", ["Ours: 100 (100 to 200)", "Theirs: never (200 to never)"]),
        ("value: drop, statistic: max, only: [Ours]", ["Ours: 25"]),
    ],
)
def test_scores(table, arguments, rows):
    assert table("scores", arguments) == rows


def test_times(table):
    assert table("times", "method: Ours, against: [Theirs]") == [
        "Task: 2: 4: 4",
        "Ours's share, geometric mean: 1: 0.5: 0.5",
    ]


def test_no_figures_stand_for_a_sweep_without_results(tmp_path, monkeypatch):
    monkeypatch.setattr(report, "RESULTS", tmp_path)
    comment = "<!-- scores: {sweep: chain} -->\n"
    assert report.with_tables(f"{comment}| stale |\n<!-- end -->\n") == f"{comment}<!-- end -->\n"


def test_a_misspelled_comment_does_not_escape_the_check(table):
    with pytest.raises(ValueError, match="starts with one of"):
        table("score", "demos: true")
