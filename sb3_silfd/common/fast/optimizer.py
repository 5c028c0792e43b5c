"""Steps of an ordinary torch optimizer, taken on the flat parameter vector in one pass."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch as th

from sb3_silfd.common.fast.flat import FlatParameters
from sb3_silfd.common.fast.kernels import kernel

# The running averages of the optimizers that have a kernel, by their names in the state dict
_AVERAGES: dict[type, tuple[str, ...]] = {th.optim.Adam: ("exp_avg", "exp_avg_sq"), th.optim.RMSprop: ("square_avg",)}
_OPTIONS_WITHOUT_KERNEL = ("weight_decay", "amsgrad", "maximize", "momentum", "centered", "capturable", "differentiable")


@kernel
def _clip_norm(grads: np.ndarray, max_norm: float) -> None:
    """``clip_grad_norm_``"""
    total = 0.0
    for i in range(len(grads)):
        total += np.float64(grads[i]) * grads[i]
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
    settings: tuple[float, float, float, float],
    is_adam: bool,
) -> None:
    """Adam, or else RMSprop, which is Adam with ``beta1 = 0`` and no bias correction."""
    lr, beta1, beta2, eps = settings
    keep1, take1, keep2, take2 = np.float32(beta1), np.float32(1 - beta1), np.float32(beta2), np.float32(1 - beta2)
    for index in range(len(steps)):
        if reached[index]:
            steps[index] += 1
            step_size = np.float32(lr / (1 - beta1 ** steps[index]) if is_adam else lr)
            correction = np.float32((1 - beta2 ** steps[index]) ** -0.5 if is_adam else 1.0)
            # An unsigned index needs no check for wrapping around, so the loop vectorises
            for i in range(np.uint64(starts[index]), np.uint64(starts[index + 1])):
                mean = keep1 * means[i] + take1 * grads[i]
                square = keep2 * squares[i] + take2 * grads[i] * grads[i]
                means[i], squares[i] = mean, square
                weights[i] -= step_size * mean / (np.sqrt(square) * correction + np.float32(eps))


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
    Lets an optimizer over separate parameters follow the gradient of their flat vector.

    The optimizer stays the owner of its settings and state, so its ``state_dict`` is the usual one. Plain Adam and
    RMSprop run as one kernel, on state tensors that are views of flat vectors. Any other takes its own step.

    :param flat: The parameters
    :param optimizer: An optimizer built over them
    """

    def __init__(self, flat: FlatParameters, optimizer: th.optim.Optimizer):
        self.flat, self.optimizer = flat, optimizer
        self._states: list[dict[str, th.Tensor]] = []
        if type(optimizer) in _AVERAGES:
            (self._means, means), (self._squares, squares) = flat.new_vector(), flat.new_vector()
            self._steps = np.zeros(len(flat.parameters), np.float32)
            names = _AVERAGES[type(optimizer)]
            for index, averages in enumerate(zip(means, squares, strict=True)):
                step = th.from_numpy(self._steps[index, ...])
                self._states.append({"step": step, **dict(zip(names, averages[-len(names) :], strict=True))})

    @contextmanager
    def attached(self, max_grad_norm: float | None) -> Iterator[None]:
        """Redirect the optimizer's ``step`` and ``zero_grad`` to the flat vector. Given a norm, steps clip to it."""
        attributes = vars(self.optimizer)
        # A learning rate scheduler from torch puts its own `step` on the instance
        shadowed: dict[str, object] = {name: attributes[name] for name in ("step", "zero_grad") if name in attributes}
        self._own_step: Callable[[], object] = self.optimizer.step
        self._use_kernel = not shadowed and self._has_kernel()
        self._max_grad_norm, self._state_is_adopted = max_grad_norm, False
        attributes.update(step=self._step, zero_grad=self._zero_grad)
        try:
            yield
        finally:
            del attributes["step"], attributes["zero_grad"]
            attributes.update(shadowed)

    def _has_kernel(self) -> bool:
        optimizer, group = self.optimizer, self.optimizer.param_groups[0]
        return (
            type(optimizer) in _AVERAGES
            and len(optimizer.param_groups) == 1
            and list(map(id, group["params"])) == list(map(id, self.flat.parameters))
            and not any(map(group.get, _OPTIONS_WITHOUT_KERNEL))
            and not (optimizer._optimizer_step_pre_hooks or optimizer._optimizer_step_post_hooks)
        )

    def _adopt_state(self) -> None:
        """Move into the flat vectors whatever state was loaded, cleared or made by the optimizer's own steps."""
        for parameter, views in zip(self.flat.parameters, self._states, strict=True):
            state = self.optimizer.state[parameter]
            for name, view in views.items():
                value = state.get(name, 0.0)
                if value is not view:
                    state[name] = view.copy_(th.as_tensor(value))
        self._state_is_adopted = True

    def _zero_grad(self, set_to_none: bool = True) -> None:
        if set_to_none:
            self.flat.leaf.grad = None
        elif self.flat.leaf.grad is not None:
            self.flat.leaf.grad.zero_()

    def _step(self) -> None:
        if self.flat.leaf.grad is None:
            return
        grads = self.flat.leaf.grad.numpy()
        if self._max_grad_norm is not None:
            _clip_norm(grads, float(self._max_grad_norm))
        if self._use_kernel:
            self._kernel_step(grads)
        else:
            self.flat.scatter_grad()
            self._own_step()
            self.flat.drop_scattered_grad()

    def _kernel_step(self, grads: np.ndarray) -> None:
        if not self._state_is_adopted:
            self._adopt_state()
        flat, group = self.flat, self.optimizer.param_groups[0]
        is_adam = type(self.optimizer) is th.optim.Adam
        beta1, beta2 = group["betas"] if is_adam else (0.0, group["alpha"])
        settings = (float(group["lr"]), float(beta1), float(beta2), float(group["eps"]))
        _adaptive_step(
            flat.weights, grads, self._means, self._squares, self._steps, flat.starts, flat.reached, settings, is_adam
        )
