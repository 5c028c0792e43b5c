import pickle
import re
from pathlib import Path

import numpy as np
import pytest
from stable_baselines3.common.env_util import make_vec_env

from sb3_silfd import SIL
from sb3_silfd.acting import scoring
from sb3_silfd.zoo.evaluation import CurveCallback
from sb3_silfd.zoo.experiment import Experiment
from sb3_silfd.zoo.saved_models import SavedModel

TINY = "n_steps:16 batch_size:16 n_epochs:1"


def test_evaluate_finds_runs_models_functions_and_the_demos(cli, demo_file, quick):
    cli(f"train --env Pick-v0 --demos {demo_file(pay=2)} -n 16 --env-kwargs pay:2 -params {quick['silfd']} normalize:true")
    cli(f"train --algo ppo --env Pick-v0 -n 16 --env-kwargs pay:3 -params {TINY}")
    Path("operators.py").write_text("def best(obs):\n    assert obs[1] == 1\n    return 2\n")
    report = cli("evaluate operators:best logs/silfd/Pick-v0_1/best_model.zip -n 3").out
    assert re.search(r"operators:best +3 +10 \(10 to 10\)", report) and re.search(r"demonstrations +4 +10 ", report)
    assert "best_model.zip - operators:best (paired)" in report

    cli("evaluate --env Pick-v0 --algo silfd ppo", fails="Choose one task")
    Path("demos.npz").unlink()
    report = cli("evaluate --env Pick-v0 --algo silfd ppo --env-kwargs pay:1 -n 2").out
    assert "ppo - silfd (paired)" in report and "are left out" in report
    cli("evaluate operators:best", fails="--env")
    cli("evaluate --env Pick-v0 --algo bc", fails="has no run")


def test_export_takes_a_run_with_its_statistics(cli):
    onnxruntime = pytest.importorskip("onnxruntime")
    cli(f"train --algo sil --env Pendulum-v1 -n 32 --eval-freq 8 --eval-episodes 1 -params {TINY} normalize:true")
    run = Path("logs/sil/Pendulum-v1_1")
    best, last = (
        pickle.loads((run / name).read_bytes()) for name in ("best_model_vecnormalize.pkl", "Pendulum-v1/vecnormalize.pkl")
    )
    best.obs_rms.mean = last.obs_rms.mean + 1
    best.set_venv(make_vec_env("Pendulum-v1"))
    best.save(run / "best_model_vecnormalize.pkl")
    assert SavedModel.at(str(run / "Pendulum-v1.zip")).make_env().obs_rms.mean == pytest.approx(last.obs_rms.mean)

    assert "input observation: FLOAT, batchx3" in cli("export --algo sil --env Pendulum-v1 --load-best").out
    obs = np.float32([[0.6, 0.8, 1]])
    expected, _ = SIL.load(run / "best_model").predict(best.normalize_obs(obs), deterministic=True)
    actions = onnxruntime.InferenceSession(run / "best_model.onnx").run(None, {"observation": obs})[0]
    np.testing.assert_allclose(actions, expected, atol=1e-6)
    cli(f"export {run}/best_model.zip", fails="--force")


def test_evaluations_keep_their_starts_and_runs_do_not_share_them():
    def lengths(seed, n_eval_envs):
        settings = {"n_timesteps": 16, "n_steps": 8, "batch_size": 8, "n_epochs": 1}
        run = Experiment.of("sil", "CartPole-v1", settings, "logs", seed=seed, eval_freq=8, n_eval_envs=n_eval_envs)
        model = run.setup_experiment()[0]
        starts = []
        model.predict = lambda obs, state, episode_start, deterministic: (
            starts.extend(obs[episode_start, 0].tolist()) or np.zeros(len(obs), int),
            None,
        )
        run.run(model)
        first, second = run.evaluation.evaluations_length
        assert first == second
        return first, set(starts)

    (alone, starts), (together, _), (_, neighbours) = lengths(0, 1), lengths(0, 3), lengths(1, 3)
    assert alone == together and len(starts) == 5 and not starts & neighbours


def test_trials_share_their_starts(cli, monkeypatch):
    seeds = []
    monkeypatch.setattr(CurveCallback, "_keep_best", lambda self: seeds.append((self.model.seed, self.seed)))
    cli(f"train --algo sil --env Pick-v0 -optimize --n-trials 2 -n 16 --n-evaluations 1 --eval-episodes 1 -params {TINY}")
    training, evaluation = map(set, zip(*seeds, strict=True))
    assert (len(training), len(evaluation)) == (2, 1)


def test_train_ends_on_an_env_that_does_not(cli, monkeypatch):
    monkeypatch.setattr(scoring, "MAX_EPISODE_STEPS", 7)
    Path("forever.py").write_text(
        "import gymnasium as gym\ngym.register('Forever-v0', 'gymnasium.envs.classic_control:PendulumEnv')"
    )
    with pytest.warns(UserWarning, match="no time limit"):
        cli(f"train --algo sil --env Forever-v0 --gym-packages forever -n 16 -params {TINY}")
    assert (np.load("logs/sil/Forever-v0_1/evaluations.npz")["ep_lengths"] == 7).all()
