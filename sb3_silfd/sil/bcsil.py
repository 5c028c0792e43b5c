"""Behavioural cloning, then Self-Imitation Learning."""

from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv, MaybeCallback

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.imitation_adapter import require_imitation
from sb3_silfd.replay.demos import FittedDemos
from sb3_silfd.sil.cloning import BC_STEPS, clone, new_policy
from sb3_silfd.sil.sil import SIL
from sb3_silfd.utils.checks import as_number


class BCSIL(SIL):
    """
    The SILfD paper's IL -> SIL ablation: the first ``learn`` clones the demonstrations into the policy, and plain SIL
    goes on from there. Nothing is pinned, so from then on the demonstrations are not needed, even after ``load``.

    :param demos: Anything that ``Demonstrations.load`` takes. Rewards are not needed, and all episodes count alike.
    :param bc_steps: Gradient steps of cloning
    :param kwargs: See ``SIL``
    """

    uses_demos = True
    requires_rewards = False

    def __init__(
        self,
        policy: str | type[BasePolicy],
        env: GymEnv | str | None,
        demos: Any = None,
        *,
        bc_steps: int = BC_STEPS,
        **kwargs: Any,
    ):
        self.bc_steps = as_number("bc_steps", bc_steps, int, least=1)
        self._demos: FittedDemos | None = None
        self._has_cloned = False
        super().__init__(policy, env, demos, **kwargs)

    def _use_demos(self, demos: FittedDemos) -> None:
        if not self._has_cloned:
            require_imitation()
            self._standardize(demos)
            self._demos = demos

    def _lacks_demos(self) -> bool:
        return self._demos is None and not self._has_cloned

    def _init_callback(self, callback: MaybeCallback, progress_bar: bool = False) -> BaseCallback:
        if self._demos is not None:
            assert self.env is not None
            # In a copy, so that the base algorithm's optimizer starts afresh
            student = new_policy(self, self.policy_kwargs)
            student.load_state_dict(self.policy.state_dict())
            view = EnvView(self.env)
            clone(student, self._demos, view, self.bc_steps)
            view.hold_statistics()
            self.policy.load_state_dict(student.state_dict())
            self._demos, self._has_cloned = None, True
        return super()._init_callback(callback, progress_bar)

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_demos"]
