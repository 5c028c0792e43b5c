"""What all algorithms of this package share: taking demonstrations, saving and loading."""

import io
import os
from collections.abc import Iterable, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
import torch as th
from gymnasium import spaces
from sb3_contrib.common.maskable.policies import MaskableActorCriticPolicy
from stable_baselines3.common.base_class import BaseAlgorithm, maybe_make_env
from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv
from stable_baselines3.common.utils import get_device

from sb3_silfd.acting.archives import read_attributes, stand_ins, wrapper_notes
from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.acting.watch import watch_wrappers
from sb3_silfd.common.devices import has_encoder
from sb3_silfd.common.export.writer import export_model
from sb3_silfd.common.standardize import fit_standardizers
from sb3_silfd.replay.demos import DemoStore, FittedDemos, fit_demos, step_template
from sb3_silfd.utils.algorithms import ALGORITHM_MODULES
from sb3_silfd.utils.files import atomic_write
from sb3_silfd.utils.signatures import signature

FORMAT_VERSION = 2

ModelPath = str | Path | io.BufferedIOBase


class DemoAlgorithm(BaseAlgorithm):
    """
    Comes first among the bases of every algorithm here.

    It keeps the demonstrations in ``demo_store``, which is never written into a model's archive.
    A subclass ends its constructor with ``_setup_model`` and ``set_demos``, and may implement ``_use_demos``.
    """

    #: Whether demonstrations without rewards are an error, unless they are trusted
    requires_rewards: ClassVar[bool] = True
    #: Whether it has a way to imitate trusted demonstrations whatever they return
    takes_trusted: ClassVar[bool] = True
    #: Whether ``device="auto"`` takes a GPU even for a policy without a CNN
    always_suits_gpu: ClassVar[bool] = False
    _demo_store: DemoStore | None = None
    # Arguments for which `load` could give only placeholders
    _lost_schedules: Sequence[str] = ()

    def __init__(self, policy: str | type[BasePolicy], env: GymEnv | str | None, *args: Any, **kwargs: Any):
        if kwargs.get("device", "auto") == "auto" and env is not None and th.cuda.is_available():
            env = maybe_make_env(env, kwargs.get("verbose", 0))
            policy_class = self._get_policy_from_name(policy) if isinstance(policy, str) else policy
            kwargs["device"] = self._auto_device(policy_class, kwargs.get("policy_kwargs") or {}, env.observation_space)
        super().__init__(policy, env, *args, **kwargs)

    def _auto_device(self, policy_class: type[BasePolicy], policy_kwargs: dict[str, Any], space: spaces.Space) -> str:
        """``"cpu"`` where that is faster than a GPU, and else SB3's ``"auto"``."""
        return "auto" if self.always_suits_gpu or has_encoder(policy_class, policy_kwargs, space) else "cpu"

    @property
    def demo_store(self) -> DemoStore:
        """The demonstrations that the model holds, in the order in which they were added."""
        if self._demo_store is None:
            if self.env is None:
                raise ValueError("Demonstrations and buffers need an env: pass env=... to load, or call set_env.")
            self._demo_store = DemoStore(self._step_template(EnvView(self.env)))
        return self._demo_store

    def add_demos(self, demos: Any, trusted: bool = False, allow_pickle: bool = False) -> None:
        """
        Learn from these demonstrations too, from now on. It may be called before, between or during calls of ``learn``.

        Arrays of images are shared, not copied, so do not write to them afterwards.

        :param demos: Anything that ``Demonstrations.load`` takes, with the env's raw observations and rewards
        :param trusted: Imitate them whatever they return, as befits corrections by a person. They need no rewards then.
        :param allow_pickle: Allow sources that need unpickling, which can run arbitrary code
        """
        if trusted and not self.takes_trusted:
            raise ValueError(
                f"{self.algorithm_name()} cannot take `trusted=True`: it weighs every demonstration by its rewards. "
                "Add them without it, or use SILfD, BC, BCSIL or POfD."
            )
        self._take_demos(demos, trusted, allow_pickle, replace=False)

    def set_demos(self, demos: Any, allow_pickle: bool = False) -> None:
        """Learn from these demonstrations in place of the present ones. The agent's episodes stay. See ``add_demos``."""
        self._take_demos(demos, False, allow_pickle, replace=True)

    def _take_demos(self, source: Any, trusted: bool, allow_pickle: bool, replace: bool) -> None:
        if source is None:
            raise ValueError(f"{self.algorithm_name()} needs demonstrations: pass demos=...")
        if self.env is None:
            raise ValueError("Demonstrations are checked against the env: pass env=... together with demos=...")
        view = EnvView(self.env)
        demos = fit_demos(view, source, self.requires_rewards, allow_pickle, trusted)
        if self.verbose >= 1:
            print(demos.source)
        stored = self._as_stored(demos)
        if replace:
            self.demo_store.clear()
        self.demo_store.add(stored)
        self._prime(view, demos)
        self._use_demos(stored)

    def _step_template(self, view: EnvView) -> dict[str, np.ndarray]:
        """The columns of ``demo_store``. It keeps action masks if the policy takes them."""
        return policy_template(self.policy, view)

    def _as_stored(self, demos: FittedDemos) -> FittedDemos:
        """Checked demonstrations as ``demo_store`` is to hold them."""
        return demos

    def _prime(self, view: EnvView, demos: FittedDemos) -> None:
        """See ``EnvView.prime``."""
        view.prime(demos.source)

    def _use_demos(self, demos: FittedDemos) -> None:
        """React to new demonstrations, as ``_as_stored`` made them. They are now the last in ``demo_store``."""
        self._standardize()

    def _lacks_demos(self) -> bool:
        """Whether training needs demonstrations that the model does not hold, as after ``load`` without them."""
        return not self._demo_store

    def _check_ready(self) -> None:
        if self._lacks_demos():
            name = self.algorithm_name()
            or_buffer = ", or call load_replay_buffer(path)" if hasattr(self, "load_replay_buffer") else ""
            raise ValueError(
                f"A saved {name} holds no demonstrations. "
                f"To resume training, use {name}.load(path, env=env, demos=demos){or_buffer}."
            )

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        if self._lost_schedules:
            raise ValueError(
                "This model's schedules were saved as code of another version of Python, which this one cannot run. "
                f"To resume training, pass them anew: load(path, {', '.join(f'{name}=...' for name in self._lost_schedules)})."
            )
        self._check_ready()
        if self._demo_store and self.env is not None:
            watch_wrappers(self.env, self.requires_rewards)
        return super()._setup_learn(*args, **kwargs)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_demo_store"]

    def _standardize(self, *others: th.nn.Module) -> None:
        """Fit the input statistics of the policy, and of any ``others``, to all demonstrations, unless training has begun."""
        assert self.env is not None
        if self._n_updates == 0:
            fit_standardizers(th.nn.ModuleList([self.policy, *others]), self.demo_store, EnvView(self.env))

    @classmethod
    def algorithm_name(cls) -> str:
        """The package's name for the algorithm. Subclasses keep it."""
        return next((base.__name__ for base in cls.__mro__ if base.__name__ in ALGORITHM_MODULES), cls.__name__)

    def save(self, path: ModelPath, exclude: Iterable[str] | None = None, include: Iterable[str] | None = None) -> None:
        """Save as SB3 does, except that a failed or killed save leaves the old file whole."""
        self._archive = {"algorithm": self.algorithm_name(), "version": FORMAT_VERSION, **wrapper_notes(self)}
        self._archive["auto_device"] = self._auto_device(self.policy_class, self.policy_kwargs, self.observation_space)
        if not isinstance(path, str | os.PathLike):
            return super().save(path, exclude, include)
        with atomic_write(path if Path(path).suffix else f"{path}.zip") as file:
            super().save(file, exclude, include)  # type: ignore[arg-type]

    def export(self, path: str | os.PathLike[str]) -> None:
        """
        Write the deterministic policy as an ONNX file, from a batch of the env's raw observations to its actions.

        Input scaling, ``VecNormalize``, frame stacking and transposition are inside. It needs the ``onnx`` extra.
        """
        export_model(self, path, self.env)

    @classmethod
    def _class_for(cls, saved: dict[str, Any]) -> type[Self]:
        """The class that opens an archive with these attributes."""
        return cls

    @classmethod
    def load(
        cls,
        path: ModelPath,
        env: GymEnv | None = None,
        device: th.device | str = "auto",
        custom_objects: dict[str, Any] | None = None,
        print_system_info: bool = False,
        force_reset: bool = True,
        demos: Any = None,
        allow_pickle: bool = False,
        **kwargs: Any,
    ) -> Self:
        """
        Load as SB3 does. ``predict`` needs neither ``env`` nor ``demos``; further training needs both.

        :param demos: See ``add_demos``
        :param allow_pickle: See ``add_demos``. It does not concern the model, which like any of SB3's holds pickles.
        """
        saved = read_attributes(path)
        archive = saved.get("_archive", {"algorithm": "plain SB3", "version": FORMAT_VERSION})
        if archive["algorithm"] != cls.algorithm_name():
            raise ValueError(f"{path} holds a {archive['algorithm']} model, not a {cls.algorithm_name()} one")
        if archive["version"] > FORMAT_VERSION:
            raise ValueError(f"{path} has format {archive['version']}, and this release reads up to {FORMAT_VERSION}")
        target = cls._class_for(saved)
        known = {*saved, *(name for base in target.__mro__ for name in signature(base.__init__).parameters)}  # type: ignore[misc]
        if unknown := sorted(set(kwargs) - known):
            raise TypeError(f"{cls.algorithm_name()}.load() got unexpected keywords: {', '.join(unknown)}")
        device = get_device(archive.get("auto_device", "auto") if device == "auto" else device)
        given = {*(custom_objects or ()), *kwargs}
        placeholders = stand_ins(path, given)
        custom_objects = {**placeholders, **(custom_objects or {})}
        model = super(DemoAlgorithm, target).load(path, env, device, custom_objects, print_system_info, force_reset, **kwargs)
        # `lr_schedule` is made anew from `learning_rate`
        model._lost_schedules = sorted({*model._lost_schedules, *placeholders} - {*given, "lr_schedule"})
        if demos is not None:
            model.set_demos(demos, allow_pickle)
        return model


def policy_template(policy: BasePolicy, view: EnvView) -> dict[str, np.ndarray]:
    """The columns of a store of steps for ``policy``, with action masks if it takes them."""
    n_masks: Any = policy.action_net.out_features if isinstance(policy, MaskableActorCriticPolicy) else 0
    return step_template(view.empty_obs(), policy.action_space, n_masks)
