"""The weights from which a policy's LSTMs start, and how they are cloned."""

from typing import Any

import numpy as np
import torch as th
from sb3_contrib.common.recurrent.policies import RecurrentActorCriticPolicy
from stable_baselines3.common.policies import ActorCriticPolicy, BaseModel
from stable_baselines3.common.utils import obs_as_tensor
from torch import nn

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.replay.demos import DemoStore

#: The standard deviation of a new LSTM's gates on standardised inputs
INPUT_GAIN = 2.0
#: Whitening fades out below this standard deviation. It is fitted on this many steps, and takes at most this many features.
MIN_STD, N_SAMPLES, MAX_WHITENED = 0.05, 10_000, 2048
#: LSTMs are cloned at this share of the learning rate. At the whole, their feedback saturates the cells within 20 steps.
RATE_SHARE = 0.1
#: Memory takes this many gradient steps to form, however few the demonstrations
MIN_STEPS = 600
#: A short memory suits features that mostly change by less than this share of their size in a step
SLOW = 0.5
#: Its units take inputs of this size, or if they hold a copy so little that tanh is linear. This bias opens a gate.
SHORT_GAIN, COPY_GAIN, OPEN = 0.5, 0.1, 6.0


def _lstms(policy: nn.Module) -> list[nn.LSTM]:
    both = (policy.lstm_actor, policy.lstm_critic) if isinstance(policy, RecurrentActorCriticPolicy) else ()
    return [lstm for lstm in both if isinstance(lstm, nn.LSTM)]


def initialize_memory(policy: ActorCriticPolicy, longest: int, demos: DemoStore, view: EnvView) -> None:
    """
    Initialise a new policy's LSTMs, if it has any, so that their units forget over 1 to ``longest`` steps.

    With torch's weights a unit keeps half of its state at each step, and no gradient reaches a cue 50 steps back.
    """
    lstms = _lstms(policy)
    whitening = _whitening(policy, demos, view) if lstms else None
    for lstm in lstms:
        log_scales = th.linspace(0, np.log(longest), lstm.hidden_size)
        for name, weights in lstm.named_parameters():
            if name.startswith("weight_ih"):
                nn.init.normal_(weights, std=INPUT_GAIN / np.sqrt(weights.shape[1]))
            elif name.startswith("bias"):
                input_gate, forget_gate, *_ = weights.detach().zero_().chunk(4)
                if name.startswith("bias_ih"):
                    # A unit that sums T inputs takes 1 / sqrt(T) of each, so all units' states are about as large.
                    forget_gate.copy_(log_scales)
                    input_gate.copy_(-log_scales / 2)
        if whitening is not None:
            first = lstm.get_parameter("weight_ih_l0").detach()
            first.copy_(first @ whitening)


def _whitening(policy: ActorCriticPolicy, demos: DemoStore, view: EnvView) -> th.Tensor | None:
    """
    A matrix that makes the demonstrations' features vary alike in all directions, unless they are learned or too many.

    A cue is rare, so it varies little, and would be lost among the other inputs.
    """
    if not _can_whiten(policy, demos):
        return None
    features = _features(policy, demos, view, _sample(np.arange(len(demos))))
    variances, directions = th.linalg.eigh(features.T @ features / len(features))
    gains = _gains(variances)
    spread = (gains.square() * variances).sum().clamp(min=1).sqrt()
    return directions * gains @ directions.T * np.sqrt(policy.features_dim) / spread


def shorten_memory(policy: ActorCriticPolicy, demos: DemoStore, view: EnvView) -> bool:
    """
    Make the actor's LSTM show only the features and their change over the last step, if they change slowly. Tell if it did.

    That change is a velocity, which is too small a part of the input to be found in few and noisy demonstrations. A free
    LSTM overfits those first. Here the other units have no input, so they are silent until training gives them one.
    """
    lstm = next(iter(_lstms(policy)), None)
    if lstm is None or lstm.num_layers > 1 or not lstm.bias or lstm.hidden_size < 4 or not _can_whiten(policy, demos):
        return False
    size, n_each, rows = lstm.hidden_size, lstm.hidden_size // 4, _sample(demos.steps())
    features, following = (_features(policy, demos, view, each) for each in (rows, demos.follow(rows, 1)[:, 1]))
    variances, directions = th.linalg.eigh(features.T @ features / len(rows))
    whitening = (directions * _gains(variances)).T[variances > MIN_STD**2]
    copied = whitening[-n_each:]  # the largest components
    changes = ((following - features) @ copied.T).square().mean(0)
    if not len(copied) or changes.median() > SLOW**2:
        return False

    def mixtures(n_inputs: int) -> th.Tensor:
        return SHORT_GAIN * nn.functional.normalize(th.randn(n_each, n_inputs, device=policy.device))

    # By gate, in torch's order: input, forget, candidate, output
    inputs, feedback, biases, more_biases = (weights.detach().view(4, size, -1) for weights in lstm.parameters())
    for weights in (inputs, feedback, biases, more_biases):
        weights[2], weights[:, : 2 * n_each + len(copied)] = 0, 0
    biases[:, : 2 * n_each + len(copied), 0] = biases.new_tensor([[OPEN], [-OPEN], [0], [OPEN]])
    present, change, copy = slice(n_each), slice(n_each, 2 * n_each), slice(2 * n_each, 2 * n_each + len(copied))
    of_changes = mixtures(len(copied)) * _gains(changes)
    inputs[2, present], inputs[2, copy] = mixtures(len(whitening)) @ whitening, COPY_GAIN * copied
    inputs[2, change], feedback[2, change, copy] = of_changes @ copied, -of_changes / COPY_GAIN
    return True


def _can_whiten(policy: ActorCriticPolicy, demos: DemoStore) -> bool:
    return len(demos) > 0 and not list(policy.features_extractor.parameters()) and policy.features_dim <= MAX_WHITENED


def _sample(rows: np.ndarray) -> np.ndarray:
    return np.random.default_rng(0).permutation(rows)[:N_SAMPLES]


def _features(policy: ActorCriticPolicy, demos: DemoStore, view: EnvView, rows: np.ndarray) -> th.Tensor:
    obs = obs_as_tensor(view.normalize_obs(demos.obs(rows)), policy.device)
    return BaseModel.extract_features(policy, obs, policy.pi_features_extractor)


def _gains(variances: th.Tensor) -> th.Tensor:
    """What brings each to 1, except that it fades out below ``MIN_STD``."""
    return variances.clamp(min=0).sqrt() / (variances + MIN_STD**2)


def cloning_steps(policy: nn.Module, n_steps: int) -> int:
    """Gradient steps for cloning ``policy``, where one without memory would take ``n_steps``, each a quarter as costly."""
    return max(n_steps // 4, MIN_STEPS) if _lstms(policy) else n_steps


def cloning_groups(policy: nn.Module, train_memory: bool) -> list[dict[str, Any]]:
    """The policy's parameters as an optimizer's groups, with a ``rate_share`` (see ``PolicyTrainer``) for those of LSTMs."""
    slow = {weights: None for lstm in _lstms(policy) for weights in lstm.parameters()}
    others = [weights for weights in policy.parameters() if weights not in slow]
    if not slow:
        return [{"params": others}]
    # Decay would undo the time scales, and the weak signal of a cue that is only beginning to be used.
    share = RATE_SHARE if train_memory else 0
    return [{"params": others, "weight_decay": 0}, {"params": list(slow), "weight_decay": 0, "rate_share": share}]
