"""Self-Imitation Learning on top of an on-policy algorithm."""

import os
import warnings
from collections.abc import Iterable
from typing import Any, ClassVar

import numpy as np
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.algorithm import ModelPath
from sb3_silfd.common.on_policy import RECURRENT_ERROR, OnBase
from sb3_silfd.common.standardize import with_standardizer
from sb3_silfd.replay.demos import DemoStore, FittedDemos
from sb3_silfd.replay.sil_buffer import SILBuffer
from sb3_silfd.sil.callback import SILCallback
from sb3_silfd.sil.config import make_config
from sb3_silfd.sil.report import DemoReport
from sb3_silfd.sil.value_scale import scale_output, value_unit, values_in


class SIL(OnBase):
    """
    Self-Imitation Learning: after each update of the base algorithm, the agent imitates its own best episodes.

    Paper: https://arxiv.org/abs/1806.05635

    The model is an instance of its base algorithm, to which all other keywords go.

    :param policy: The policy model to use (MlpPolicy, CnnPolicy, MultiInputPolicy, ...)
    :param env: The environment to learn from (if registered in Gymnasium, can be str)
    :param demos: Anything that ``Demonstrations.load`` takes. Plain SIL uses none; its subclasses need them.
    :param base: ``"ppo"``, ``"a2c"``, ``"trpo"`` or ``"maskable_ppo"``
    :param preset: ``"default"``, or ``"paper"`` for the algorithm as published
    :param sil_kwargs: Fields of ``SILConfig`` to change in the preset
    :param allow_pickle: Allow ``demos`` that need unpickling, which can run arbitrary code
    """

    uses_demos: ClassVar[bool] = False

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        demos: Any = None,
        *,
        base: str | type = "ppo",
        preset: str = "default",
        sil_kwargs: dict[str, Any] | None = None,
        allow_pickle: bool = False,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        if any(word in str(policy) for word in ("LstmPolicy", "RecurrentActorCritic")):
            raise ValueError(RECURRENT_ERROR)
        super().__init__(policy, env, _init_setup_model=False, **kwargs)  # type: ignore[arg-type]
        self.preset, self.sil_kwargs = preset, dict(sil_kwargs or {})
        self._sil_state: dict[str, Any] | None = None
        self._largest_return = 0.0
        if not _init_setup_model:
            return
        if self.env is None:
            raise ValueError(f"{self.algorithm_name()} needs an env")
        if self.uses_demos and make_config(preset, self.sil_kwargs).standardize_obs:
            self.policy_kwargs = with_standardizer(self.policy_class, self.policy_kwargs, EnvView(self.env))
        self._setup_model()
        if self.uses_demos or demos is not None:
            self.set_demos(demos, allow_pickle)

    def _setup_model(self) -> None:
        super()._setup_model()
        self._sil = SILCallback(preset=self.preset, **self.sil_kwargs)
        if self._sil_state is not None:
            self._sil.load_state_dict(self._sil_state)

    @property
    def replay_buffer(self) -> SILBuffer | None:
        """The self-imitation buffer, once there is anything to put in it."""
        return self._sil.buffer

    def demo_report(self) -> DemoReport:
        """For each demonstration: its return, its share of the imitation over time, and when the agent outgrew it."""
        return self._sil.demo_report()

    def _use_demos(self, demos: FittedDemos) -> None:
        warnings.warn("SIL learns from its own episodes alone and ignores `demos`. SILfD uses them.", stacklevel=5)

    def _lacks_demos(self) -> bool:
        return False

    def _replayed_demos(self) -> DemoStore | None:
        """The demonstrations that the buffer holds; with None it has a store of its own."""
        return None

    def _ensure_buffer(self) -> SILBuffer:
        if self._sil.buffer is None:
            self._sil.buffer = self._sil.new_buffer(self, self._replayed_demos())
        return self._sil.buffer

    def _pin(self) -> None:
        """Take note of new demonstrations in the buffer."""
        buffer = self._ensure_buffer()
        self._sil.use_buffer(buffer)
        if self._n_updates == 0 and self._scales_values():
            # A fresh critic should start out on the scale of the returns, however large or small.
            old_unit = self._sil.value_unit
            self._note_return(buffer.largest_demo_return(self.gamma))
            scale_output(self.policy.value_net, self._sil.value_unit / old_unit)

    def _scales_values(self) -> bool:
        normalizer = self.get_vec_normalize_env()
        return self._sil.config.scale_values and not (normalizer is not None and normalizer.norm_reward)

    def _note_return(self, size: float) -> None:
        if size > self._largest_return:
            self._largest_return = size
            self._sil.value_unit = value_unit(size)

    def train(self) -> None:
        """The base algorithm's update, with values counted in a unit that suits the optimizer."""
        buffer = self.rollout_buffer
        if self._scales_values():
            self._note_return(float(np.abs(buffer.returns).max()))
        unit = self._sil.value_unit
        for array in (buffer.values, buffer.returns, buffer.advantages):
            array /= unit
        with values_in(unit, self.policy.value_net):
            super().train()

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        self._user_callback = super()._init_callback(callback, progress_bar)
        self._sil.init_callback(self)
        if callback is None and not progress_bar:
            return self._sil
        both = CallbackList([self._sil, self._user_callback])
        both.model = self  # not `init_callback`, which would set the user's up twice
        return both

    def save(self, path: ModelPath, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        self._sil_state = self._sil.state_dict()
        super().save(path, exclude, include)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_sil", "_user_callback"]

    def save_replay_buffer(self, path: str | os.PathLike[str]) -> None:
        """Save the pinned demonstrations and the agent's finished episodes."""
        self._check_ready()
        self._ensure_buffer().save(path)

    def load_replay_buffer(self, path: str | os.PathLike[str], truncate_last_traj: bool = True) -> None:
        """
        Load what ``save_replay_buffer`` wrote. Its demonstrations join the model's.

        :param truncate_last_traj: Part of SB3's signature; only finished episodes are ever stored
        """
        if self.env is None:
            raise ValueError("The buffer is checked against the env: load the model with env=... first")
        buffer = self._ensure_buffer()
        buffer.load(path)
        self._sil.use_buffer(buffer)
