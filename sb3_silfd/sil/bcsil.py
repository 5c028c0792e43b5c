"""Behavioural cloning, then Self-Imitation Learning."""

from typing import Any

from stable_baselines3.common.callbacks import BaseCallback
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.type_aliases import GymEnv

from sb3_silfd.acting.env_view import EnvView
from sb3_silfd.common.imitation_adapter import BC_STEPS, clone, require_imitation
from sb3_silfd.replay.demos import FittedDemos
from sb3_silfd.sil.sil import SIL
from sb3_silfd.utils.checks import as_number


class BCSIL(SIL):
    """
    The SILfD paper's IL -> SIL ablation: the first ``learn`` clones the demonstrations into the policy, and plain SIL
    goes on from there. The demonstrations are not replayed, so from then on they are not needed, even after ``load``.
    New ones are cloned, with any that the model still holds, before the next rollout.

    :param demos: Anything that ``Demonstrations.load`` takes. Rewards are not needed, and all episodes count alike.
    :param bc_steps: Gradient steps of cloning
    :param kwargs: See ``SIL``
    """

    uses_demos = True
    requires_rewards = False
    takes_recurrent = False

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
        self._has_cloned = self._cloning_is_due = False
        #: The checksum of each set of demonstrations that has been cloned
        self._cloned_sets: list[int] = []
        super().__init__(policy, env, demos, **kwargs)

    def set_demos(self, demos: Any, allow_pickle: bool = False) -> None:
        super().set_demos(demos, allow_pickle)
        if self._has_cloned and not self._cloned_sets:  # an archive without checksums is being resumed
            self._cloned_sets, self._cloning_is_due = [self.demo_store.checksum()], False

    def _use_demos(self, demos: FittedDemos) -> None:
        if not self._has_cloned:
            require_imitation()
            self._standardize()
        self._cloning_is_due = demos.trusted or self.demo_store.checksum() not in self._cloned_sets

    def _lacks_demos(self) -> bool:
        return not self._demo_store and not self._has_cloned

    def _setup_learn(self, *args: Any, **kwargs: Any) -> tuple[int, BaseCallback]:
        setup = super()._setup_learn(*args, **kwargs)
        self._clone_if_due()
        return setup

    def collect_rollouts(self, *args: Any, **kwargs: Any) -> bool:
        self._clone_if_due()
        return super().collect_rollouts(*args, **kwargs)

    def _clone_if_due(self) -> None:
        if self._cloning_is_due:
            assert self.env is not None
            view = EnvView(self.env)
            clone(self.policy, self.demo_store, view, self.bc_steps)
            view.hold_statistics()
            self._cloned_sets.append(self.demo_store.checksum())
            self._has_cloned, self._cloning_is_due = True, False

    def _excluded_save_params(self) -> list[str]:
        return [*super()._excluded_save_params(), "_cloning_is_due"]
