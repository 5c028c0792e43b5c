import pytest

from sb3_silfd.utils.schedules import make_schedule

PROGRESS = [1.0, 0.75, 0.5, 0.0, -0.33]


@pytest.mark.parametrize(
    ("value", "expected"),
    [
        (2, [2, 2, 2, 2, 2]),
        ("1e-3", [1e-3] * 5),
        ([0.4, 1], [0.4, 0.55, 0.7, 1, 1]),
        ((1, 0, 0.5), [1, 0.5, 0, 0, 0]),
        (["1e-1", 0], [0.1, 0.075, 0.05, 0, 0]),
        ("lin_0.8", [0.8, 0.6, 0.4, 0, 0]),
        (lambda progress: 2 * progress, [2, 1.5, 1, 0, 0]),
    ],
)
def test_values(value, expected):
    schedule = make_schedule(value, "weight")
    assert [schedule(progress) for progress in PROGRESS] == pytest.approx(expected)


@pytest.mark.parametrize("value", [None, "fast", "lin_", [], [1, 0, 1, 1], -0.1, [0, 1.5], float("nan"), (1, 0, 0), {"a": 1}])
def test_bad_values_name_the_argument(value):
    with pytest.raises(ValueError, match="`share`"):
        make_schedule(value, "share", high=1)
