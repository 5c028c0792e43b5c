"""The small trained policies that ship with the package, and the file format they are stored in."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from sb3_silfd.utils.files import atomic_write, bundled_dir

FORMAT_VERSION = 1


@dataclass(frozen=True, eq=False)
class Expert:
    """
    A deterministic policy, ``action = expert(observation)``: a multi-layer perceptron with tanh between its layers.

    :param weights: One ``(n_inputs, n_outputs)`` matrix per layer. The first takes raw observations.
    :param biases: One vector per layer
    :param low: Lower bounds that the actions are clipped to
    :param high: Upper bounds that the actions are clipped to
    """

    weights: tuple[np.ndarray, ...]
    biases: tuple[np.ndarray, ...]
    low: np.ndarray
    high: np.ndarray

    def __call__(self, observation: np.ndarray) -> np.ndarray:
        """
        :param observation: One observation, or a batch of them
        :return: The action, or one per observation
        """
        hidden = np.asarray(observation, dtype=np.float32)
        if hidden.shape[-1:] != self.weights[0].shape[:1]:
            raise ValueError(f"This expert takes observations of shape {self.weights[0].shape[:1]}, got {hidden.shape}.")
        for weight, bias in zip(self.weights[:-1], self.biases, strict=False):
            hidden = np.tanh(hidden @ weight + bias)
        return (hidden @ self.weights[-1] + self.biases[-1]).clip(self.low, self.high)

    def save(self, path: str | Path) -> None:
        """Write the expert as an ``.npz`` file of plain arrays."""
        arrays: dict = {f"weight_{i}": weight for i, weight in enumerate(self.weights)}
        arrays |= {f"bias_{i}": bias for i, bias in enumerate(self.biases)}
        with atomic_write(path) as file:
            np.savez(file, version=FORMAT_VERSION, n_layers=len(self.weights), low=self.low, high=self.high, **arrays)

    @classmethod
    def load(cls, path: str | Path) -> Expert:
        """Read a file written by :meth:`save`."""
        with np.load(path, allow_pickle=False) as file:
            if not {"version", "n_layers"} <= set(file):
                raise ValueError(f"{path} does not hold an expert: its arrays are {sorted(file)}.")
            if file["version"] > FORMAT_VERSION:
                raise ValueError(
                    f"{path} has expert format {file['version']} and this release reads up to {FORMAT_VERSION}: "
                    "upgrade sb3_silfd."
                )
            layers = range(file["n_layers"])
            weights, biases = tuple(file[f"weight_{i}"] for i in layers), tuple(file[f"bias_{i}"] for i in layers)
            return cls(weights, biases, file["low"], file["high"])


def expert_names() -> list[str]:
    """The names that :func:`load_expert` takes."""
    return sorted(path.stem for path in (bundled_dir("demos") / "experts").glob("*.npz"))


def expert_path(name: str) -> Path:
    """The file of a bundled expert."""
    if name not in expert_names():
        raise ValueError(f"No expert is named {name!r}. The bundled ones are: {', '.join(expert_names())}.")
    return bundled_dir("demos") / "experts" / f"{name}.npz"


def load_expert(name: str) -> Expert:
    """
    Load a bundled expert or teacher.

    :param name: One of :func:`expert_names`, such as ``"cheetah-run"`` or ``"Hopper-v5-return300-seed0"``
    :return: A callable from observations to actions
    """
    return Expert.load(expert_path(name))
