"""Self-Imitation Learning on top of an on-policy algorithm."""

import os
import warnings
from collections.abc import Iterable
from contextlib import nullcontext
from typing import Any, ClassVar

import numpy as np
from stable_baselines3 import A2C
from stable_baselines3.common.callbacks import BaseCallback, CallbackList
from stable_baselines3.common.policies import ActorCriticPolicy, BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback
from stable_baselines3.common.utils import ConstantSchedule

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.algorithm import ModelPath
from sb3_silfd.common.defaults import PPO_FAMILY, replay_ratio, task_settings
from sb3_silfd.common.on_policy import OnBase
from sb3_silfd.common.rates import MIN_RATE_SHARE, OWN_RATE, TARGET_KL, adapted_rate, own_rates, update_size
from sb3_silfd.common.standardize import with_standardizer
from sb3_silfd.common.units import Units, value_unit
from sb3_silfd.replay.demos import DemoStore, FittedDemos
from sb3_silfd.replay.sil_buffer import SILBuffer
from sb3_silfd.sil import sac
from sb3_silfd.sil.config import make_config
from sb3_silfd.sil.lstm_start import initialize_memory
from sb3_silfd.sil.race import Stopped
from sb3_silfd.sil.report import DemoReport
from sb3_silfd.sil.self_imitation import SelfImitation


class _Observer(BaseCallback):
    """Shows each step of the rollouts to ``sil``."""

    def __init__(self, sil: SelfImitation):
        super().__init__()
        self.sil = sil

    def _on_training_start(self) -> None:
        self.sil.start()

    def _on_step(self) -> bool:
        self.sil.observe(self.locals)
        return True


class SIL(OnBase):
    """
    Self-Imitation Learning: after each update of the base algorithm, the agent imitates its own best episodes.

    Paper: https://arxiv.org/abs/1806.05635

    The model is an instance of its base algorithm, to which all other keywords go.

    :param policy: The policy model to use (MlpPolicy, CnnPolicy, MultiInputPolicy, MlpLstmPolicy, ...)
    :param env: The environment to learn from (if registered in Gymnasium, can be str)
    :param demos: Anything that ``Demonstrations.load`` takes. Plain SIL uses none; its subclasses need them.
    :param base: ``"ppo"``, ``"a2c"``, ``"trpo"``, ``"maskable_ppo"``, ``"recurrent_ppo"``, or a subclass of one of them.
        The default is ``"ppo"``, or for a recurrent policy ``"recurrent_ppo"``.
        ``SILfD`` and ``SILfIL`` also take ``"sac"``, and then the arguments of ``sb3_silfd.sil.sac.SILfD``.
    :param preset: ``"default"``, or ``"paper"`` for the algorithm as published
    :param sil_kwargs: Fields of ``SILConfig`` to change in the preset
    :param allow_pickle: Allow ``demos`` that need unpickling, which can run arbitrary code
    """

    uses_demos: ClassVar[bool] = False
    takes_recurrent: ClassVar[bool] = True

    def __new__(cls, *args: Any, base: str | type | None = None, **kwargs: Any) -> Any:
        return sac.variant_of(cls)(*args, **kwargs) if sac.is_sac(base) else super().__new__(cls, *args, base=base, **kwargs)

    @classmethod
    def _class_for(cls, saved: dict[str, Any]) -> Any:
        return sac.variant_of(cls) if sac.is_sac(saved["_base"]) else super()._class_for(saved)

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        demos: Any = None,
        *,
        base: str | type | None = None,
        preset: str = "default",
        sil_kwargs: dict[str, Any] | None = None,
        allow_pickle: bool = False,
        _init_setup_model: bool = True,
        **kwargs: Any,
    ):
        super().__init__(policy, env, _init_setup_model=False, **kwargs)  # type: ignore[arg-type]
        self.preset, self.sil_kwargs = preset, dict(sil_kwargs or {})
        self._sil_state: dict[str, Any] | None = None
        self._largest_return = 0.0
        # The center and radius of ``Units``
        self._action_units: tuple[np.ndarray | None, np.ndarray | None] = (None, None)
        # The learning rate is adapted for as long as ``learning_rate`` is the first of these. The second is in use.
        self._highest_rate: float | None = None
        self._rate = 0.0
        if not _init_setup_model:
            return
        if self.env is None:
            raise ValueError(f"{self.algorithm_name()} needs an env")
        config = make_config(preset, self.sil_kwargs)
        if self.uses_demos and config.standardize_obs:
            self.policy_kwargs = with_standardizer(self.policy_class, self.policy_kwargs, EnvView(self.env))
        if config.fit_to_task:
            self._fit_to_task(given=set(kwargs))
        self._setup_model()
        if self.uses_demos or demos is not None:
            self.set_demos(demos, allow_pickle)
        if config.fit_to_task:
            initialize_memory(self.policy, config.window, self.demo_store, EnvView(self.env))
        if config.scale_actions:
            self._scale_actions()

    def _fit_to_task(self, given: set[str]) -> None:
        settings = task_settings(self)
        self.policy_kwargs = {**settings.pop("policy_kwargs"), **self.policy_kwargs}
        if isinstance(self, (A2C, *PPO_FAMILY)) and "learning_rate" not in given and not callable(self.learning_rate):
            self._highest_rate = self._rate = self.learning_rate
            settings |= {} if isinstance(self, A2C) else {"target_kl": 2 * TARGET_KL}
            if ratio := replay_ratio(self):  # Nothing but the rate limits its steps.
                self.sil_kwargs.setdefault("replay_ratio", ratio)
        vars(self).update({name: value for name, value in settings.items() if name not in given})

    def _scale_actions(self) -> None:
        """Start out in the middle of the actions' range, with noise in proportion to it unless that was given."""
        store = self.demo_store
        units = Units().with_actions(self.policy, store.take("action", store.steps()))
        units.to_env(self.policy)
        self._action_units = units.center, units.radius
        if units.radius is not None and "log_std_init" in self.policy_kwargs:
            self.policy.log_std.detach().fill_(self.policy_kwargs["log_std_init"])

    def _setup_model(self) -> None:
        super()._setup_model()
        self._sil = SelfImitation(make_config(self.preset, self.sil_kwargs))
        if self._sil_state is not None:
            self._sil.load_state_dict(self._sil_state)

    @property
    def replay_buffer(self) -> SILBuffer | None:
        """The self-imitation buffer, once there is an env to make it for."""
        return None if self.env is None else self._attached().buffer

    def demo_report(self) -> DemoReport:
        """For each demonstration: its return, its share of the imitation over time, and when the agent outgrew it."""
        return (self._sil if self.env is None else self._attached()).demo_report()

    def _use_demos(self, demos: FittedDemos) -> None:
        warnings.warn("SIL learns from its own episodes alone and ignores `demos`. SILfD uses them.", stacklevel=5)

    def _lacks_demos(self) -> bool:
        return False

    def _replayed_demos(self) -> DemoStore:
        """The store of demonstrations for the buffer."""
        return DemoStore(self.demo_store.template)

    def _attached(self) -> SelfImitation:
        if not self._sil.is_attached:
            self._sil.attach(self, self._replayed_demos())
        return self._sil

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        self._user_callback = super()._init_callback(callback, progress_bar)
        observer = _Observer(self._attached())
        observer.init_callback(self)
        if callback is None and not progress_bar:
            return observer
        both = CallbackList([observer, self._user_callback])
        both.model = self  # not `init_callback`, which would set the user's up twice
        return both

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> bool:
        try:
            self._before_rollout()
        except Stopped:
            return False
        return super().collect_rollouts(*args, **kwargs)

    def _before_rollout(self, first_clone: ActorCriticPolicy | None = None) -> None:
        """The warm start, if there are new demonstrations. See ``WarmStart.choose`` for ``first_clone``."""
        if self._n_updates == 0 and self._largest_return == 0:
            # A fresh critic should start out on the scale of the returns, however large or small.
            self._note_return(self._sil.buffer.largest_demo_return(self.gamma))
            Units(self._units.value).to_env(self.policy)
        if self._sil.warm_start_is_due:
            self._note_return(self._sil.buffer.largest_demo_return(self.gamma))
            if self._sil.warm_start(self._units, self._show_step, first_clone) and self._highest_rate:
                self._rate = MIN_RATE_SHARE * self._highest_rate

    def _show_step(self, step: dict[str, Any]) -> bool:
        """Show the user's callbacks a step outside the rollouts, and tell whether they let training go on."""
        self._user_callback.update_locals(step)
        return self._user_callback.on_step()

    @property
    def _units(self) -> Units:
        return Units(value_unit(self._largest_return), *self._action_units)

    def _note_return(self, size: float) -> None:
        normalizer = self.get_vec_normalize_env()
        if self._sil.config.scale_values and not (normalizer is not None and normalizer.norm_reward):
            self._largest_return = max(self._largest_return, size)

    def train(self) -> None:
        """The base algorithm's update, in units that suit the optimizer, and then self-imitation."""
        self._sil.before_update()
        self._note_return(float(np.abs(self.rollout_buffer.returns).max()))
        units = self._units
        units.convert_rollout(self.rollout_buffer)
        highest = self._highest_rate if self.learning_rate == self._highest_rate else None
        if highest:
            self.lr_schedule = ConstantSchedule(self._rate)
        with own_rates(self.policy, highest) if highest else nullcontext():
            with units.applied(self.policy):
                super().train()
                if highest:
                    # Replay holds the policy against drift, and so it need not be slowed.
                    n_stale = 0 if self._sil.config.replay_ratio else self._sil.n_stale
                    self._rate = adapted_rate(self._rate, update_size(self), highest, n_stale)
            self._sil.replay(units)
        self._sil.after_update(units)

    def _update_learning_rate(self, optimizers: Any) -> None:
        super()._update_learning_rate(optimizers)
        for group in self.policy.optimizer.param_groups:
            group["lr"] = group.pop(OWN_RATE, group["lr"])

    def save(self, path: ModelPath, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        self._sil_state = (self._sil if self.env is None else self._attached()).state_dict()
        super().save(path, exclude, include)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_sil", "_user_callback"]

    def save_replay_buffer(self, path: str | os.PathLike[str]) -> None:
        """Save the pinned demonstrations and the agent's finished episodes."""
        self._check_ready()
        self._attached().buffer.save(path)

    def load_replay_buffer(self, path: str | os.PathLike[str], truncate_last_traj: bool = True) -> None:
        """
        Load what ``save_replay_buffer`` wrote. Its demonstrations join the model's.

        :param truncate_last_traj: Part of SB3's signature; only finished episodes are ever stored
        """
        self._attached().buffer.load(path)
