"""Steps of an ordinary torch optimizer, taken on the flat parameter vector in one pass."""

from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch as th

from sb3_silfd.common.fast.flat import FlatParameters
from sb3_silfd.common.fast.products import kernel

# The running averages of the optimizers that have a kernel, by their names in the state dict
_ADAM_AVERAGES = ("exp_avg", "exp_avg_sq")
_AVERAGES = {th.optim.Adam: _ADAM_AVERAGES, th.optim.AdamW: _ADAM_AVERAGES, th.optim.RMSprop: ("square_avg",)}
_OPTIONS_WITHOUT_KERNEL = ("amsgrad", "maximize", "momentum", "centered", "capturable", "differentiable")
# What may differ between groups of parameters
_PER_GROUP = dict.fromkeys(("params", "lr", "rate_share"))
# The averages of a dead unit would decay to subnormal numbers, at which some CPUs are very slow
_ZERO, _NEGLIGIBLE = np.float32(0), np.float32(1e-30)
_SUMMED_AT_ONCE = 1024


@kernel
def _clip_norm(grads: np.ndarray, max_norm: float) -> None:
    """``clip_grad_norm_``"""
    total = 0.0
    for start in range(0, len(grads), _SUMMED_AT_ONCE):
        block, block_total = grads[start : start + _SUMMED_AT_ONCE], _ZERO
        for i in range(len(block)):
            block_total += block[i] * block[i]
        total += float(block_total)
    factor = np.float32(max_norm / (np.sqrt(total) + 1e-6))
    if not factor >= 1:
        for i in range(len(grads)):
            grads[i] *= factor


@kernel
def _adaptive_step(
    weights: np.ndarray,
    grads: np.ndarray,
    means: np.ndarray,
    squares: np.ndarray,
    steps: np.ndarray,
    starts: np.ndarray,
    reached: np.ndarray,
    rates: np.ndarray,
    settings: tuple[float, float, float, float],
    is_adam: bool,
    is_decoupled: bool,
) -> None:
    """Adam or AdamW, or else RMSprop, which is Adam with ``beta1 = 0`` and no bias correction."""
    beta1, beta2, eps, decay = settings
    keep1, take1, keep2, take2 = np.float32(beta1), np.float32(1 - beta1), np.float32(beta2), np.float32(1 - beta2)
    for index, lr in enumerate(rates):
        if reached[index]:
            keep, pull = (np.float32(1 - lr * decay), _ZERO) if is_decoupled else (np.float32(1), np.float32(decay))
            steps[index] += 1
            step_size = np.float32(lr / (1 - beta1 ** steps[index]) if is_adam else lr)
            correction = np.float32((1 - beta2 ** steps[index]) ** -0.5 if is_adam else 1.0)
            # An unsigned index needs no check for wrapping around, so the loop vectorises
            for i in range(np.uint64(starts[index]), np.uint64(starts[index + 1])):
                grad = grads[i] + pull * weights[i]
                mean, square = keep1 * means[i] + take1 * grad, keep2 * squares[i] + take2 * grad * grad
                means[i], squares[i] = _ZERO if abs(mean) < _NEGLIGIBLE else mean, _ZERO if square < _NEGLIGIBLE else square
                weights[i] = keep * weights[i] - step_size * mean / (np.sqrt(square) * correction + np.float32(eps))


def trains_alike(optimizer: th.optim.Optimizer, parameters: list[th.nn.Parameter]) -> bool:
    """Whether these are just the optimizer's parameters, and none is frozen or has a hook on its gradient."""
    optimized = {id(parameter) for group in optimizer.param_groups for parameter in group["params"]}
    return optimized == set(map(id, parameters)) and all(
        p.requires_grad and not (p._backward_hooks or p._post_accumulate_grad_hooks) for p in parameters
    )


@contextmanager
def torch_fused_steps(optimizer: th.optim.Optimizer) -> Iterator[None]:
    """For networks without a flat vector: have Adam use torch's own fused kernel on the CPU, unless the user chose one."""
    groups = [
        group
        for group in (optimizer.param_groups if type(optimizer) in (th.optim.Adam, th.optim.AdamW) else [])
        if group["fused"] is None and group["foreach"] is None and not group["differentiable"]
        if all(p.is_cpu and p.dtype == th.float32 and p.is_contiguous() for p in group["params"])
    ]
    for group in groups:
        group["fused"] = True
    try:
        yield
    finally:
        for group in groups:
            group["fused"] = None


class FlatStepper:
    """
    Takes the steps of an optimizer over separate parameters, along a gradient that is laid out as their flat vector.

    The optimizer stays the owner of its settings and state, so its ``state_dict`` is the usual one. Adam, AdamW and
    RMSprop run as one kernel, on state tensors that are views of flat vectors. Any other takes its own step.

    :param flat: The parameters
    :param optimizer: An optimizer built over them
    """

    def __init__(self, flat: FlatParameters, optimizer: th.optim.Optimizer):
        self.flat, self.optimizer = flat, optimizer
        #: The gradient that the next step follows
        self.grads = flat.zeros()
        self._grad_views = flat.views(self.grads)
        self._states: list[dict[str, th.Tensor]] = []
        if names := _AVERAGES.get(type(optimizer)):
            self._means, self._squares, self._steps = flat.zeros(), flat.zeros(), np.zeros(len(flat.parameters), np.float32)
            for index, averages in enumerate(zip(flat.views(self._means), flat.views(self._squares), strict=True)):
                step = th.from_numpy(self._steps[index, ...])
                self._states.append({"step": step, **dict(zip(names, averages[-len(names) :], strict=True))})

    def step(self, reached: np.ndarray, max_grad_norm: float | None) -> None:
        """Clip the gradient, hand it to the parameters that it has ``reached``, and move those."""
        if max_grad_norm is not None:
            _clip_norm(self.grads, float(max_grad_norm))
        for parameter, view, is_reached in zip(self.flat.parameters, self._grad_views, reached.tolist(), strict=True):
            if parameter.grad is not (grad := view if is_reached else None):
                parameter.grad = grad
        if not self._has_kernel():
            self.optimizer.step()
            return
        self._adopt_state()
        group = self.optimizer.param_groups[0]
        is_adam, is_decoupled = "betas" in group, group.get("decoupled_weight_decay", type(self.optimizer) is th.optim.AdamW)
        betas = group["betas"] if is_adam else (0.0, group["alpha"])
        settings = tuple(map(float, (*betas, group["eps"], group["weight_decay"])))
        rate_of = {id(parameter): each["lr"] for each in self.optimizer.param_groups for parameter in each["params"]}
        rates = np.array([rate_of[id(parameter)] for parameter in self.flat.parameters], float)
        vectors = self.flat.weights, self.grads, self._means, self._squares, self._steps
        _adaptive_step(*vectors, self.flat.starts, reached, rates, settings, is_adam, is_decoupled)

    def _has_kernel(self) -> bool:
        optimizer, (first, *others) = self.optimizer, self.optimizer.param_groups
        return (
            bool(self._states)
            and all({**group, **_PER_GROUP} == {**first, **_PER_GROUP} for group in others)
            and not any(map(first.get, _OPTIONS_WITHOUT_KERNEL))
            # A learning rate scheduler from torch puts its own `step` on the instance
            and not ("step" in vars(optimizer) or optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)
        )

    def _adopt_state(self) -> None:
        """Move into the flat vectors whatever state was loaded, cleared or made by the optimizer's own steps."""
        for parameter, views in zip(self.flat.parameters, self._states, strict=True):
            state = self.optimizer.state[parameter]
            for name, view in views.items():
                if state.get(name) is not view:
                    state[name] = view.copy_(th.as_tensor(state.get(name, 0.0)))
