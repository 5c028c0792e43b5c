"""The kernels for LSTM policies give what sb3-contrib gives."""

import copy

import numpy as np
import pytest
import torch as th
from gymnasium import spaces
from sb3_contrib import RecurrentPPO

from sb3_silfd.common.fast import FastOnPolicy, policy_trainer
from sb3_silfd.common.sequences import Sequences
from tests.test_fast import CHOICE, PARTS, TORQUES, VECTOR, assert_close, assert_learn_alike, grads, make_env


class FastRecurrentPPO(FastOnPolicy, RecurrentPPO):
    pass


def make_pair(env_spaces=(), **policy_kwargs):
    policy = "MultiInputLstmPolicy" if env_spaces and isinstance(env_spaces[0], spaces.Dict) else "MlpLstmPolicy"
    kwargs = {"n_steps": 16, "batch_size": 12, "n_epochs": 2, "learning_rate": 1e-3, "ent_coef": 0.05, "seed": 0}
    policy_kwargs = {"lstm_hidden_size": 20, **policy_kwargs}
    return [
        algorithm(policy, make_env(*env_spaces), policy_kwargs=copy.deepcopy(policy_kwargs), device="cpu", **kwargs)
        for algorithm in (RecurrentPPO, FastRecurrentPPO)
    ]


@pytest.mark.parametrize(
    ("env_spaces", "policy_kwargs", "fast_path"),
    [
        ((VECTOR, TORQUES), {}, "on"),
        ((PARTS, CHOICE), {"n_lstm_layers": 2, "net_arch": []}, "on"),
        ((VECTOR, CHOICE), {"shared_lstm": True, "enable_critic_lstm": False}, "off: the actor and the critic need an"),
    ],
)
def test_learns_and_predicts_as_recurrent_ppo_does(env_spaces, policy_kwargs, fast_path):
    stock, fast = make_pair(env_spaces, **policy_kwargs)
    assert fast.fast_path.startswith(fast_path)
    assert_learn_alike(stock, fast)

    _, state = stock.predict(stock._last_obs)
    expected, actual = (model.predict(stock._last_obs, state, np.array([True, False]), True) for model in (stock, fast))
    assert_close(actual, expected)


def test_minibatches_are_the_same_after_the_buffer_was_flattened():
    buffer = make_pair()[1].learn(32).rollout_buffer

    def epoch():
        np.random.seed(0)
        return [(rows, *sequences) for rows, sequences in buffer.minibatches(12)]

    before = epoch()
    next(buffer.get())
    np.testing.assert_equal(epoch(), before)


def test_gradients_over_runs_of_any_lengths_are_those_of_torch():
    rng, lengths = np.random.default_rng(0), np.array([3, 40, 1, 3, 9, 9, 2, 17])
    sequences = Sequences(lengths, rng.normal(size=(4, 2, len(lengths), 20)).astype(np.float32))
    obs, actions, output_grads = (rng.normal(size=(lengths.sum(), n)).astype(np.float32) for n in (5, 3, 3))
    found = []
    for model in make_pair(n_lstm_layers=2):
        with policy_trainer(model.policy, th.optim.SGD(model.policy.parameters(), 0.0), None) as trainer:
            batch = trainer.evaluate(obs, actions, sequences=sequences)
            trainer.descend(batch, *output_grads.T / len(obs))
        found.append((batch[:3], grads(model.policy)))
    assert_close(*found)
    assert found[1][1]["lstm_critic.weight_hh_l0"].abs().max() > 1e-3


def test_the_kernels_are_not_given_batches_that_do_not_fit():
    obs, actions = np.zeros((4, 5), np.float32), np.zeros((4, 3), np.float32)
    with policy_trainer(make_pair()[1].policy) as trainer:
        for sequences, message in [
            (None, "needs the batch's sequences"),
            (Sequences(np.array([5]), np.zeros((4, 1, 1, 20), np.float32)), "4 observations for runs of 5"),
            (Sequences(np.array([4]), np.zeros((4, 1, 1, 19), np.float32)), "states of shape"),
        ]:
            with pytest.raises(ValueError, match=message):
                trainer.evaluate(obs, actions, sequences=sequences)
