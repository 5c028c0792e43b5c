"""The settings of the self-imitation phase."""

from dataclasses import dataclass, fields, replace
from typing import Any

from sb3_silfd.utils.checks import as_number


@dataclass(frozen=True)
class SILConfig:
    """
    What ``sil_kwargs`` may set. The defaults are those of ``preset="default"``.

    :param buffer_size: The agent's steps to keep. Demonstrations come on top and are never evicted.
    :param batch_size: Steps in each update. 0 means 256, or 64 where a CNN or another trained extractor makes steps costly.
    :param window: For a recurrent policy, the most consecutive steps that a gradient flows through
    :param update_ratio: Updates per env step at full effort. More makes imitation stronger and training slower.
    :param replay_ratio: Stored steps that are replayed for each env step, whatever their episodes returned.
        ``fit_to_task`` turns this on for large tasks and for A2C, unless the learning rate is given.
    :param vf_coef: Weight of the value loss, equation 3b
    :param ent_coef: Weight of the entropy bonus, alpha in equation 3a
    :param warm_start_steps: Most gradient steps for a clone of the warm start; 0 turns the warm start off
    :param race: Let the env choose between several clones and their noise. Without it, the best demonstrations are cloned.
    :param fade: Imitate only episodes that beat the agent's recent ones by more than luck, and less as it catches up
    :param rollback: Go back to the best weights so far when the returns collapse
    :param clipped_likelihood: Give a Box action on a bound the probability of all samples that are clipped to it
    :param standardize_obs: Standardise vector observations by the demonstrations' statistics
    :param scale_values: Train the critic in units of the largest return seen
    :param scale_actions: Train the actor in units in which Box actions range from -1 to 1
    :param fit_to_task: Choose the network, the batches and PPO's learning rate for the task, unless they are given
    """

    buffer_size: int = 100_000
    batch_size: int = 0
    window: int = 256
    update_ratio: float = 0.02
    replay_ratio: float = 0.0
    vf_coef: float = 0.05
    ent_coef: float = 0.0
    warm_start_steps: int = 5000
    race: bool = True
    fade: bool = True
    rollback: bool = True
    clipped_likelihood: bool = True
    standardize_obs: bool = True
    scale_values: bool = True
    scale_actions: bool = True
    fit_to_task: bool = True

    def __post_init__(self) -> None:
        for field in fields(self):
            value = getattr(self, field.name)
            kind: Any = field.type
            if kind is not bool:
                object.__setattr__(
                    self, field.name, as_number(field.name, value, kind, least=int(field.name in ("buffer_size", "window")))
                )
            elif value not in (True, False):
                raise ValueError(f"{field.name} must be True or False, not {value!r}")


PRESETS = {
    "default": SILConfig(),
    "paper": SILConfig(
        update_ratio=0.05,
        vf_coef=0.01,
        ent_coef=0.01,
        warm_start_steps=0,
        race=False,
        fade=False,
        rollback=False,
        clipped_likelihood=False,
        standardize_obs=False,
        scale_values=False,
        scale_actions=False,
        fit_to_task=False,
    ),
}


def make_config(preset: str, overrides: dict[str, Any]) -> SILConfig:
    """One of the ``PRESETS``, with some settings changed."""
    if preset not in PRESETS:
        raise ValueError(f"preset must be one of {list(PRESETS)}, not {preset!r}")
    names = [field.name for field in fields(SILConfig)]
    if unknown := sorted(set(overrides) - set(names)):
        raise ValueError(f"Unknown SIL settings: {', '.join(unknown)}. The settings are: {', '.join(names)}")
    return replace(PRESETS[preset], **overrides)
