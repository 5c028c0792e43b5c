from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from sb3_silfd.sil.report import DemoReport
from sb3_silfd.zoo.figures import plot_curves, plot_final
from sb3_silfd.zoo.report_figure import plot_demo_report
from sb3_silfd.zoo.results import read_results, run_rows, write_results
from sb3_silfd.zoo.scores import markdown, score_table

#: Student's t for two degrees of freedom at 97.5%, from tables
T_2 = 4.3027


def run(method, seed, final, algo="silfd", n_useless=0, **settings):
    """A run whose return climbs from 0 to ``final`` over 100 steps, which take ``seed + 1`` seconds."""
    demos = {} if algo == "ppo" else {"demos": {"n_useless": n_useless}}
    labels = {"method": method, "algo": algo, "env": "Task-v0", "demos": f"n={n_useless}" if demos else "", "seed": seed}
    curve = [{"timesteps": 100 * part, "seconds": part * (seed + 1), "return": part * final} for part in (0, 0.5, 1)]
    return run_rows(labels, demos | settings, {"curve": curve} | ({"demo_mean": 3, "demo_best": 8} if demos else {}))


def results_of(*runs):
    write_results(Path("results.csv"), [row for rows in runs for row in rows])
    return read_results("results.csv")


def lines(panel):
    return {line.get_label(): line for line in panel.lines}


@pytest.fixture
def results():
    labels = {"method": "Ours", "algo": "silfd", "env": "Task-v0", "demos": "n=0", "seed": 3}
    failed = run_rows(labels, {"demos": {"n_useless": 0}}, {"error": "Error"})
    return results_of(
        *(run("Ours", seed, final, n_useless=n) for n in (0, 9) for seed, final in enumerate([10 - n, 12 - n, 14 - n])),
        run("PPO", 0, 2, "ppo"),
        run("BC", 0, 6, "bc"),
        failed,
    )


def test_score_table(results):
    row = score_table(results).iloc[0]
    assert (row["method"], row["return"], row["seeds"], row["failed"], row["seconds"]) == ("Ours", 12, 3, 1, 2)
    assert row["high"] - 12 == pytest.approx(T_2 * 2 / np.sqrt(3), rel=1e-4)  # 10, 12, 14 have a deviation of 2
    assert "| 7.032 to 16.97 " in markdown(score_table(results)) and "3 (+1 failed)" in markdown(score_table(results))


def test_curves(results):
    clean, diluted = plot_curves(results).axes
    assert (clean.get_title(), diluted.get_title()) == ("Task-v0, n=0", "Task-v0, n=9")
    assert lines(clean)["Ours"].get_xydata().tolist() == [[0, 0], [50, 6], [100, 12]]
    assert clean.collections[0].get_paths()[0].vertices[:, 1].max() == 14  # the interval is cut at the best seed
    assert [lines(clean)[name].get_ydata()[0] for name in ("BC", "Demos: mean", "Demos: best")] == [6, 3, 8]
    assert "PPO" in lines(clean) and "PPO" in lines(diluted) and "BC" not in lines(diluted)

    by_time = dict(lines(plot_curves(results, "seconds").axes[0])["Ours"].get_xydata())
    assert by_time[1] == pytest.approx((10 + 12 / 2 + 14 / 3) / 3) and by_time[3] == 12


def test_band_of_many_seeds_is_the_interval():
    (panel,) = plot_curves(results_of(*(run("Ours", seed, 10 * (seed % 2)) for seed in range(10)))).axes
    # Five 0s and five 10s have a standard error of 5/3, and t is 2.2622 for nine degrees of freedom
    assert panel.collections[0].get_paths()[0].vertices[:, 1].max() == pytest.approx(5 + 2.2622 * 5 / 3, rel=1e-4)


@pytest.mark.parametrize(("x", "positions"), [("n_useless", [0, 9]), ("demos", [0, 1])])
def test_final_return_by_demo_set(results, x, positions):
    (panel,) = plot_final(results, x).axes
    assert lines(panel)["Ours"].get_xdata() == pytest.approx(positions, abs=0.1)
    assert list(lines(panel)["Ours"].get_ydata()) == [12, 3] and lines(panel)["PPO"].get_ydata()[0] == 2


def test_runs_with_other_settings_are_not_taken_for_seeds():
    table = score_table(results_of(run("silfd", 0, 1), run("silfd", 1, 3), run("silfd", 2, 9, base="a2c")))
    assert dict(zip(table["method"], table["return"], strict=True)) == {"silfd": 2, "silfd (base=a2c)": 9}


def test_command_needs_only_the_results_file_and_keeps_labels_as_text(cli):
    results_of(*(run(name, 0, 1, n_useless=n) for name in ("NA", r"a $\bad$ | b") for n in (0, 9)))
    out = cli("plot results.csv --format svg -o pictures").out
    assert "| NA " in out and r"a $\\bad$ \| b" in out
    written = {path.name for path in Path("pictures").iterdir()}
    assert written == {"scores.md", "curves_steps.svg", "curves_seconds.svg", "final_n_useless.svg"}
    assert "bad" not in cli("plot . --only NA --x steps").out
    cli("plot . --x n_good", fails="n_good")


def test_results_of_format_1_open():
    table = score_table(read_results(Path(__file__).parents[1] / "fixtures" / "results_v1.csv"))
    assert table[["method", "demos", "return", "seeds"]].to_numpy().tolist() == [["SILfD", "n=99", 100, 2], ["PPO", "", 0, 2]]


def test_demo_report_names_only_the_demos_that_were_used():
    shares = np.array([[0, 0.75, 0], [0, 0.25, 0]])
    report = DemoReport(np.array([0.0, 100, 0]), np.array([10, 20]), shares, shares.mean(0), np.array([5, np.nan, 5]))
    figure = plot_demo_report(report)
    labels = [text.get_text() for text in figure.legends[0].get_texts()]
    assert labels == ["Episode 1, return 100", "2 other demos: 0% in all", "The agent's own episodes"]
    totals, _, outgrown = (panel.collections[0].get_offsets().tolist() for panel in figure.axes)
    assert totals[-1] == [100, 0.5]
    assert outgrown[0] == [5, 0] and outgrown[-1][0] > 20
    figure = plot_demo_report(replace(report, ids=["Mon", "Tue", "Wed"]))
    assert figure.legends[0].get_texts()[0].get_text() == "Episode Tue, return 100"
