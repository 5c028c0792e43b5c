"""Optuna search spaces. Their results are keywords for the algorithm's constructor."""

from collections.abc import Callable
from typing import Any

from optuna import Trial

from sb3_silfd.zoo.algorithms import ALGORITHMS
from sb3_silfd.zoo.launch import check_known

Params = dict[str, Any]


def _choices(trial: Trial, **choices: list[Any]) -> Params:
    return {name: trial.suggest_categorical(name, values) for name, values in choices.items()}


def _log_uniform(trial: Trial, **ranges: tuple[float, float]) -> Params:
    return {name: trial.suggest_float(name, low, high, log=True) for name, (low, high) in ranges.items()}


def _uniform(trial: Trial, **ranges: tuple[float, float]) -> Params:
    return {name: trial.suggest_float(name, low, high) for name, (low, high) in ranges.items()}


def _mlp(trial: Trial) -> Params:
    return {"policy_kwargs": {"net_arch": [trial.suggest_categorical("layer_width", [64, 128, 256])] * 2}}


def _on_policy(trial: Trial, base: str = "ppo") -> Params:
    params = _choices(trial, gamma=[0.98, 0.99, 0.995, 0.999], gae_lambda=[0.9, 0.95, 0.98]) | _mlp(trial)
    params |= _log_uniform(trial, learning_rate=(5e-5, 3e-3))
    if base == "a2c":
        return params | _choices(trial, n_steps=[5, 16, 64]) | _log_uniform(trial, ent_coef=(1e-5, 3e-2))
    # Every batch size divides every rollout length
    params |= _choices(trial, n_steps=[256, 512, 1024, 2048], batch_size=[64, 128, 256])
    if base == "trpo":
        return params | _log_uniform(trial, target_kl=(3e-3, 5e-2))
    return (
        params | _choices(trial, n_epochs=[5, 10, 20], clip_range=[0.1, 0.2, 0.3]) | _log_uniform(trial, ent_coef=(1e-5, 3e-2))
    )


def _sil(trial: Trial) -> Params:
    sil = _log_uniform(trial, update_ratio=(0.005, 0.1))
    sil["vf_coef"] = trial.suggest_float("sil_vf_coef", 0.01, 0.5, log=True)
    sil["batch_size"] = trial.suggest_categorical("sil_batch_size", [128, 256, 512])
    return {"sil_kwargs": sil}


def _cloning(trial: Trial) -> Params:
    return _choices(trial, bc_steps=[500, 2000, 8000])


def _bc(trial: Trial) -> Params:
    params = _log_uniform(trial, learning_rate=(1e-4, 1e-2), ent_coef=(1e-5, 1e-1), l2_coef=(1e-7, 1e-3))
    return params | _choices(trial, batch_size=[32, 64, 128, 256, 512]) | _mlp(trial)


def _dt(trial: Trial) -> Params:
    network = _choices(trial, context_length=[5, 10, 20], embed_dim=[32, 64, 128], n_layers=[1, 2, 3])
    params = _log_uniform(trial, learning_rate=(1e-4, 3e-3)) | _choices(trial, batch_size=[32, 64, 128])
    return params | {"policy_kwargs": network | _uniform(trial, dropout=(0.0, 0.2))}


def _pofd(trial: Trial) -> Params:
    params = _log_uniform(trial, imitation_coef=(1e-3, 10.0), disc_learning_rate=(1e-4, 1e-2))
    return params | _choices(trial, disc_updates=[4, 16, 64])


def _prioritized(trial: Trial) -> Params:
    return (
        _log_uniform(trial, learning_rate=(1e-4, 3e-3), l2_weight=(1e-7, 1e-4), demo_bonus=(1e-3, 1.0))
        | _uniform(trial, n_step_weight=(0.0, 2.0), priority_alpha=(0.0, 0.8))
        | _choices(trial, batch_size=[64, 128, 256], gamma=[0.98, 0.99, 0.995], n_steps=[3, 5, 10, 20])
        | _choices(trial, pretrain_steps=[0, 1000, 5000])
        | _mlp(trial)
    )


def _dqfd(trial: Trial) -> Params:
    params = _log_uniform(trial, margin=(0.05, 2.0), margin_weight=(0.03, 3.0)) | _uniform(
        trial, exploration_final_eps=(0.0, 0.1)
    )
    return params | _choices(trial, target_update_interval=[250, 500, 2000])


def _ddpgfd(trial: Trial) -> Params:
    params = _choices(trial, tau=[0.005, 0.01, 0.02], bc_weight=[0.0, 0.1, 1.0], gradient_steps=[1, 2, 4])
    return params | _uniform(trial, noise_std=(0.05, 0.5))


def _sil_sac(trial: Trial) -> Params:
    params = _log_uniform(trial, learning_rate=(1e-4, 2e-3), imitation_weight=(0.2, 5.0), noise_std=(0.1, 0.5))
    return params | _choices(trial, gamma=[0.95, 0.98, 0.99], n_steps=[1, 3, 5, 10])


def _rlpd(trial: Trial) -> Params:
    params = _log_uniform(trial, learning_rate=(1e-4, 1e-3)) | _choices(
        trial, tau=[0.005, 0.01, 0.02], gamma=[0.98, 0.99, 0.995]
    )
    return params | _choices(trial, backup_entropy=[True, False], n_target_critics=[1, 2])


#: What a row of ``ALGORITHMS`` can name under ``tuned``
_PARTS: dict[str, Callable[[Trial], Params]] = {
    "ppo": _on_policy,
    "sil": _sil,
    "cloning": _cloning,
    "bc": _bc,
    "pofd": _pofd,
    "prioritized": _prioritized,
    "dqfd": _dqfd,
    "ddpgfd": _ddpgfd,
    "sil_sac": _sil_sac,
    "rlpd": _rlpd,
    "dt": _dt,
}


def sample_hyperparams(algo: str, trial: Trial, base: str = "ppo") -> Params:
    """
    Sample keywords for an algorithm's constructor.

    :param algo: The algorithm's name on the command line, such as ``"silfd"``
    :param trial: The trial to sample for
    :param base: For the SIL family and POfD, the base algorithm that the keywords must suit
    """
    check_known(algo, ALGORITHMS, "algorithm")
    params = _on_policy(trial, base) if ALGORITHMS[algo].has_base else {}
    for part in ALGORITHMS[algo].tuned:
        params |= _PARTS[part](trial)
    return params
