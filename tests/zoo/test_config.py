import re
from pathlib import Path

import gymnasium as gym
import pytest

import sb3_silfd
from sb3_silfd.utils.files import bundled_dir
from sb3_silfd.zoo.algorithms import ALGORITHMS
from sb3_silfd.zoo.config import checked, evaluated, user_entry, with_bundled
from sb3_silfd.zoo.yaml_file import read_yaml

CLEAN = "Pick-v0:\n  n_timesteps: 10000\n  gamma: 0.99\n  target_kl: null\n  use_sde: false\n"
EXPECTED = {"n_timesteps": 10000, "gamma": 0.99, "target_kl": None, "use_sde": False}


def nested_anchors(form):
    """Thirty levels, each of which holds the one before it ten times."""
    return "a0: &a0 {x: 1}\n" + "".join(f"a{n}: &a{n} {form.format(', '.join([f'*a{n - 1}'] * 10))}\n" for n in range(1, 30))


def read(data):
    Path("mine.yml").write_bytes(data if isinstance(data, bytes) else data.encode())
    return checked("silfd", user_entry("mine.yml", "Pick-v0"))


@pytest.mark.parametrize(
    "data",
    [
        CLEAN.replace("\n", "\r\n").encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("Pick-v0", "default"),
        *(CLEAN.replace("10000", text) for text in ("1e4", "1E+4", "1.0e4", "!!float 1e4", "10_000", "'10000'", "10000.0")),
        CLEAN.replace("0.99", "99e-2").replace("null", "None").replace("false", "False"),
    ],
)
def test_files_as_people_write_them(data):
    config = read(data)
    assert config == EXPECTED and type(config["n_timesteps"]) is int


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (CLEAN.replace("0.99", "0,99"), "gamma must be a number, got '0,99'"),
        (CLEAN.replace("0.99", ""), "gamma must be a number, got None"),
        (CLEAN.replace("0.99", "lin_0.99"), "gamma must be a number"),
        (CLEAN.replace("10000", "10,000"), "n_timesteps must be a number"),
        (CLEAN.replace("10000", "10.5"), "whole number"),
        (CLEAN.replace("10000", "0"), "at least 1"),
        (CLEAN.replace("false", "'false'"), "use_sde must be true or false"),
        (CLEAN + "  gamma: 0.9\n", "line 6 .* 'gamma' is repeated"),
        (CLEAN.replace("  gamma", "\tgamma"), "line 3"),
        (CLEAN.replace("gamma: ", "gamma:\xa0"), r"near 'gamma:\\xa00.99'"),
        (CLEAN.replace("n_timesteps", "n_timestep"), "Did you mean 'n_timesteps'"),
        (CLEAN.replace("Pick-v0", "pick-v0"), "heading 'pick-v0'"),
        (CLEAN.replace("\n  ", "\n"), "indented under an env id"),
        (("# é\n" + CLEAN).encode("cp1252"), "not UTF-8"),
        ("- Pick-v0\n", "key: value"),
        pytest.param(nested_anchors("[{}]"), "too large with its aliases", id="aliases"),
        pytest.param(nested_anchors("{{<<: [{}]}}"), "too large with its aliases", id="merges"),
        ("a: &a [*a]", "too large with its aliases"),
        pytest.param("a: " + "[" * 600, "nested too deeply", id="deep"),
        pytest.param("#" * 1_000_001, "too large", id="large"),
    ],
)
def test_slips_are_named(data, message):
    with pytest.raises(ValueError, match=message):
        read(data)


def test_a_file_with_only_other_envs_has_no_entry():
    Path("mine.yml").write_text(CLEAN.replace("Pick-v0", "PickBox-v0"))
    assert user_entry("mine.yml", "Pick-v0") is None


def test_python_conf_file():
    Path("mine.py").write_text("hyperparams = {'Pick-v0': dict(gamma=1 - 0.25)}")
    assert user_entry("mine.py", "Pick-v0") == {"gamma": 0.75}


def test_bundled_keys_of_another_base_are_dropped():
    env_id = "SILfD/CheetahRunSparse-v0"
    assert "batch_size" in with_bundled("sil", env_id, {})
    assert "batch_size" not in checked("sil", with_bundled("sil", env_id, {"base": "a2c"}))


@pytest.mark.parametrize("algo", ALGORITHMS)
def test_bundled_files_are_valid(algo):
    files = [read_yaml(bundled_dir("zoo_configs") / f"{name}.yml") for name in ALGORITHMS[algo].configs]
    headings = set().union(*files)
    assert headings - gym.registry.keys() == {"default"}
    for env_id in [*headings - {"default"}, "Pick-v0"]:
        assert evaluated(checked(algo, with_bundled(algo, env_id, {})))["n_timesteps"] >= 100


def test_an_algorithms_file_is_laid_over_the_shared_one():
    env_id = "SILfD/Pommerman-v0"
    assert with_bundled("pofd", env_id, {}) == with_bundled("bcsil", env_id, {}) | {"ent_coef": 0.01}


def test_only_the_adapter_relies_on_the_zoos_internals():
    from rl_zoo3.exp_manager import ExperimentManager

    private = [name for name in vars(ExperimentManager) if re.fullmatch(r"_[a-z_]*[a-z]", name)]
    pattern = rf"\b({'|'.join(private)})\(|substituted\((rl_zoo3|exp_manager|sys)|ALGOS\[\w+\] ="
    sources = Path(sb3_silfd.__file__).parent.rglob("*.py")
    assert [path.name for path in sources if re.search(pattern, path.read_text())] == ["adapter.py"]


def test_the_zoos_own_files_pass_the_checks():
    import rl_zoo3

    for algo in rl_zoo3.ALGOS.keys() - ALGORITHMS.keys():
        for entry in read_yaml(Path(rl_zoo3.__file__).parent / "hyperparams" / f"{algo}.yml").values():
            assert checked(algo, entry).keys() == entry.keys()
