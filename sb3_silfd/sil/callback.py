"""Self-Imitation Learning for a stock model, as a callback."""

from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.on_policy_algorithm import OnPolicyAlgorithm

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.algorithm import policy_template
from sb3_silfd.common.units import Units
from sb3_silfd.replay.demos import DemoStore, fit_demos
from sb3_silfd.sil.config import make_config
from sb3_silfd.sil.report import DemoReport
from sb3_silfd.sil.self_imitation import SelfImitation


class SILCallback(BaseCallback):
    """
    Adds Self-Imitation Learning to an on-policy model: ``PPO(...).learn(n, callback=SILCallback(demos))``.

    Pass the same callback to later ``learn`` calls to keep its buffer. The warm start's env steps count in the model's
    ``num_timesteps``, but other callbacks do not see them.

    :param demos: Demonstrations to pin in the buffer: anything that ``Demonstrations.load`` takes
    :param preset: ``"default"``, or ``"paper"`` for the algorithm as published
    :param allow_pickle: Allow ``demos`` that need unpickling
    :param sil_kwargs: Fields of ``SILConfig`` to change. ``standardize_obs``, ``scale_values``, ``scale_actions`` and
        ``fit_to_task`` concern the model, so only this package's algorithms apply them.
    """

    model: OnPolicyAlgorithm

    def __init__(self, demos: Any = None, preset: str = "default", allow_pickle: bool = False, **sil_kwargs: Any):
        super().__init__()
        self._sil = SelfImitation(make_config(preset, sil_kwargs))
        self._source, self._allow_pickle = demos, allow_pickle
        self._rollout_ended = False

    def demo_report(self) -> DemoReport:
        """How much each demonstration was imitated, and when the agent outgrew it."""
        return self._sil.demo_report()

    def _init_callback(self) -> None:
        model = self.model
        if not isinstance(model, OnPolicyAlgorithm):
            raise ValueError(f"SILCallback needs an on-policy model such as PPO or A2C, not {type(model).__name__}")
        if not self._sil.is_attached or self._sil.model is not model:
            view = EnvView(self.training_env)
            store = DemoStore(policy_template(model.policy, view))
            if self._source is not None:
                demos = fit_demos(view, self._source, allow_pickle=self._allow_pickle)
                view.prime(demos.source)
                store.add(demos)
            self._sil.attach(model, store)

    def _on_training_start(self) -> None:
        self._sil.start()

    def _on_rollout_start(self) -> None:
        self._finish_update()
        if self._sil.warm_start_is_due:
            demos = self._sil.buffer.demos
            units = Units().with_actions(self.model.policy, demos.take("action", demos.steps()))
            self._sil.warm_start(units, lambda _: True)

    def _on_step(self) -> bool:
        self._sil.observe(self.locals)
        return True

    def _on_rollout_end(self) -> None:
        self._sil.before_update()
        self._rollout_ended = True

    def _on_training_end(self) -> None:
        self._finish_update()

    def _finish_update(self) -> None:
        """No hook follows the model's ``train()``, so this waits for the next rollout or the end of training."""
        if self._rollout_ended:
            self._rollout_ended = False
            self._sil.replay(Units())
            self._sil.after_update(Units())
