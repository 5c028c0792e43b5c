import numpy as np
import pandas as pd
import pytest

from sb3_silfd import Demonstrations

CLEAN = """\
episode,step,obs_0,obs_1,action,reward,terminated,truncated
0,0,0.5,-0.25,2,-1.0,False,False
0,1,0.125,0.0,0,-1.5,True,False
1,0,0.75,1e-3,1,-1.0,False,True
2,0,0.25,0.5,1,-2.0,False,False
"""
HEADER, *ROWS = CLEAN.splitlines()


@pytest.fixture
def read(tmp_path):
    def read(text, **kwargs):
        (tmp_path / "log.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        return Demonstrations.load(tmp_path / "log.csv", **kwargs)

    return read


def test_clean(read, tmp_path, assert_same):
    demos = read(CLEAN)
    assert [episode.observations.tolist() for episode in demos] == [[[0.5, -0.25], [0.125, 0]], [[0.75, 0.001]], [[0.25, 0.5]]]
    assert [episode.actions.tolist() for episode in demos] == [[2, 0], [1], [1]]
    assert demos.returns.tolist() == [-2.5, -1, -2]
    assert [episode.ending for episode in demos] == ["terminated", "truncated", "cut off"]
    assert_same(Demonstrations.load(pd.read_csv(tmp_path / "log.csv")), demos)


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.upper(),
        CLEAN.replace("\n1,", "\n# a comment, between episodes\n#1,"),
        "\ufeff" + CLEAN.replace("\n", "\r\n"),
        CLEAN.replace("\n", "\r"),
        CLEAN.replace(",", "\t"),
        CLEAN.replace(",", " , "),
        "# " + CLEAN.replace(",", "  "),
        "sep=;\n" + CLEAN.replace(",", ";").replace(".", ","),
        ("Caf\xe9 run, 3 episodes\n\n" + CLEAN + ",,,,,,,\n\n").encode("latin-1"),
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("True", "1").replace("False", ""),
        CLEAN.replace("True", "yes").replace("False", "No").replace("-1.5", "\N{MINUS SIGN}1.5"),
        CLEAN + "Total,1,1.625,0.251,4,-5.5,,",
        "\n".join([HEADER, *ROWS[:2], HEADER, *ROWS[2:]]),
        "\n".join([HEADER, ROWS[1], ROWS[2], ROWS[0], ROWS[3]]),
        "\n".join([HEADER + ",action_prob,note", *(row + ',0.5,"a, b"' for row in ROWS)]),
        "\n".join(",".join(reversed(line.split(","))) for line in CLEAN.splitlines()),
        CLEAN.replace("obs_0,obs_1", "State[0],State[1]").replace("terminated,truncated", "Done,Time Out"),
        CLEAN.replace("obs_0,obs_1", "obs_x,obs_v").replace("\n0,", "\nrun a,"),
    ],
)
def test_as_people_save_it(text, read, assert_same):
    assert_same(read(text), read(CLEAN))


def test_numbered_columns_go_by_number(read):
    names = sorted(f"obs_{index}" for index in range(12))
    demos = read(",".join(names) + ",action,done\n" + ",".join(name[4:] for name in names) + ",0,1")
    assert demos[0].observations.tolist() == [list(range(12))]


def test_vectors_in_one_cell(read):
    demos = read('obs,action,done\n"[1, 2]",0,0\n[3.  4.],1,0\n"array([5., 6.], dtype=float32)",1,1\n')
    assert demos[0].observations.tolist() == [[1, 2], [3, 4], [5, 6]]


def test_final_observations_in_some_episodes(read):
    demos = read("\n".join([HEADER, *ROWS[:2], "0,2,7,8,,,,", *ROWS[2:]]))
    assert demos.lengths.tolist() == [2, 1, 1] and demos[0].terminated
    assert demos[0].observations[-1].tolist() == [7, 8] and len(demos[1].observations) == 1


def test_envs_that_take_turns(read, tmp_path, assert_same):
    demos = read("env,obs,action,done\n0,1,0,0\n1,5,0,1\n0,2,0,1\n1,6,0,0\n")
    assert [episode.observations.tolist() for episode in demos] == [[1, 2], [5], [6]]
    assert_same(Demonstrations.load(pd.read_csv(tmp_path / "log.csv")), demos)


def test_a_log_that_starts_late(read):
    assert read(CLEAN.replace("0,0,0.5", "0,7,0.5").replace("0,1,0.125", "0,8,0.125"))[0].ending == "cut off"


def test_explicit_columns(read, assert_same):
    text = CLEAN.replace("obs_0,obs_1,action,reward", "x,v,push,pay")
    with pytest.raises(ValueError, match=r"observations: expected them.*'push'.*columns="):
        read(text)
    assert_same(read(text, columns={"observations": ["X", "v"], "action": "push", "rewards": "pay"}), read(CLEAN))
    with pytest.raises(ValueError, match="got 'y'"):
        read(text, columns={"observations": ["x", "y"]})


@pytest.mark.parametrize(
    "text, message",
    [
        (CLEAN.replace("0.125", "abc"), "line 3, obs_0: expected a number.*got 'abc'"),
        (CLEAN.replace("-1.5", '"1,234"'), "line 3, reward: expected a number.*got '1,234'"),
        (CLEAN.replace("True", "maybe"), "line 3, terminated: expected true or false"),
        (CLEAN.replace("-1.5", ""), "episode 0, rewards: expected finite values"),
        (CLEAN.replace("0,-1.5", ",-1.5"), "line 3, actions: expected a value"),
        (CLEAN.replace("obs_1", "obs_2"), "observations: expected columns numbered without gaps"),
        (CLEAN[:-15], "line 5: expected 8 cells like the header, got 6"),
        (CLEAN.encode("utf-16"), "UTF-8"),
        ("obs,action,done\n1,0,0\n#N/A,0,0\n2,0,1\n", "line 3, obs: expected a number"),
        ("obs;action;done\n0,5;0;0\n1.234;0;1\n", "line 3, obs: expected a number with a decimal comma"),
        (CLEAN.replace("\n1,", "\nZo\xeb,").encode("latin-1"), "line 4, episode: expected text in UTF-8"),
        ("t,obs,action\n31/01/2025,0,0", "step: expected numbers or times such as"),
        (HEADER, "no rows"),
        ("obs,action,reward\n1,0,0\n2,0,0\n", "no episode boundaries"),
    ],
)
def test_errors_name_file_and_cause(text, message, read):
    with pytest.raises(ValueError, match=rf"log\.csv: .*{message}"):
        read(text)


def test_long_logs_are_read_in_chunks(read, monkeypatch):
    monkeypatch.setattr("sb3_silfd.data.readers.table.CELLS_PER_CHUNK", 12)
    demos = read("episode,obs,action\n" + "".join(f"run{step // 7},{step},0\n" for step in range(21)))
    np.testing.assert_equal([episode.observations for episode in demos], np.arange(21).reshape(3, 7))


def test_one_column_for_two_fields(read, monkeypatch):
    monkeypatch.setattr("sb3_silfd.data.readers.table.CELLS_PER_CHUNK", 3)
    text = "x,action,done\n" + "".join(f"{step},0,{step == 4}\n" for step in range(5))
    episode = read(text, columns={"observations": "x", "rewards": "x"})[0]
    assert episode.observations.tolist() == episode.rewards.tolist() == [0, 1, 2, 3, 4]


@pytest.mark.parametrize("kind", ["csv", "frame", "parquet", "json"])
def test_own_names_text_ids_and_time_stamps(kind, tmp_path):
    log = pd.DataFrame({"shift": ["S-1001"] * 3 + ["A-2"] * 3, "who": ["007"] * 3 + ["Zo\xeb"] * 3, "soc": range(6)})
    log = log.assign(kw=2, pnl=3, ts=pd.date_range("2025-01-01", periods=6, freq="h"))[::-1]
    columns = {"episode": "shift", "group": "who", "observations": "soc", "actions": "kw", "rewards": "pnl", "step": "ts"}

    def load(log):
        if kind != "frame":
            options = {"orient": "records", "lines": True, "date_format": "iso"} if kind == "json" else {"index": False}
            getattr(log, f"to_{kind}")(tmp_path / f"log.{kind}", **options)
        return Demonstrations.load(log if kind == "frame" else tmp_path / f"log.{kind}", columns=columns)

    demos = load(log)
    assert (demos.ids, demos.groups) == (["A-2", "S-1001"], ["Zo\xeb", "007"])
    assert [episode.observations.tolist() for episode in demos] == [[3, 4, 5], [0, 1, 2]]
    with pytest.raises(ValueError, match="episode S-1001, rewards: expected finite values, got NaN at step 1"):
        load(log.assign(pnl=log.pnl.where(log.soc != 1)))


def test_labels_have_one_spelling():
    log = {"episode": ["caf\xe9", " cafe\u0301"], "group": ["", "Zoe\u0308 "], "obs": [1, 2], "action": [0, 0]}
    demos = Demonstrations.load(log)
    assert (demos.ids, demos.groups) == (["caf\xe9"], ["Zo\xeb"])


def test_a_business_discount_says_nothing_of_endings(read, assert_same):
    assert_same(read("\n".join([HEADER + ",discount,length", *(row + ",10%,long" for row in ROWS)])), read(CLEAN))
