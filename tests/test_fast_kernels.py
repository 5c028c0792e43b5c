"""The compiled products and activations, against NumPy in float64."""

import numpy as np
import pytest
import torch as th
from torch import nn

from sb3_silfd.common.fast import kernels
from sb3_silfd.common.fast.flat import FlatParameters
from sb3_silfd.common.fast.layers import stack_of
from sb3_silfd.common.fast.tower import Tower


def test_tanh_is_accurate_bounded_and_keeps_nan():
    x = np.concatenate([np.linspace(-12, 12, 100_001), [1e-20, 1e30, np.inf, -np.inf, np.nan]]).astype(np.float32)
    y = x[:, None].copy()
    kernels.activate(y, kernels.TANH)
    np.testing.assert_allclose(y[:, 0], np.tanh(x.astype(np.float64)), rtol=5e-7)
    assert np.nanmax(np.abs(y)) == 1


def relative_errors(n_rows, n_inputs, n_outputs, mixed_precision):
    """Of the three products of a linear layer: its output, and the gradients of its weight and its input."""
    layer = nn.Linear(n_inputs, n_outputs)
    flat = FlatParameters(list(layer.parameters()))
    x, grad = th.randn(n_rows, n_inputs).numpy(), th.randn(n_rows, n_outputs).numpy()
    output, backward = Tower(stack_of(n_inputs, layer), flat)(x, mixed_precision)
    backward(grad.copy(), grads := flat.zeros())
    weight, bias = (parameter.detach().double().numpy() for parameter in flat.parameters)
    pairs = [
        (output, x @ weight.T + bias),
        (flat.views(grads)[0].numpy(), grad.T.astype(np.float64) @ x),
        (backward(grad.copy()), grad @ weight),
    ]
    return [np.abs(actual - expected).max() / max(np.abs(expected).max(), 1) for actual, expected in pairs]


def test_products_of_every_shape_are_exact():
    th.manual_seed(0)
    # On both sides of the edges of tiles, vectors and panels
    sides = np.random.default_rng(0).choice([1, 2, 3, 4, 6, 7, 15, 16, 17, 32, 33, 64, 65, 100, 256, 257], (200, 3))
    for shape in sides.tolist():
        assert max(relative_errors(*shape, mixed_precision=False)) < 3e-6, shape


@pytest.mark.parametrize("shape", [(128, 128, 128), (129, 131, 257), (515, 530, 135)])
def test_mixed_precision_errs_by_no_more_than_its_rounding(shape):
    th.manual_seed(0)
    assert max(relative_errors(*shape, mixed_precision=True)) < 2**-7


def test_large_products_on_many_threads_are_exact(monkeypatch):
    monkeypatch.setattr(th, "get_num_threads", lambda: 8)
    assert max(relative_errors(400, 400, 400, mixed_precision=True)) < 3e-6


def test_layer_norms_and_missing_activations_match_autograd():
    th.manual_seed(0)
    body = nn.Sequential(
        nn.Linear(5, 33), nn.LayerNorm(33), nn.ReLU(), nn.Linear(33, 16), nn.Linear(16, 7), nn.LayerNorm(7), nn.Tanh()
    )
    flat = FlatParameters(list(body.parameters()))
    for parameter in flat.parameters:
        parameter.detach().normal_(std=0.5)
    x, grad = th.randn(9, 5, requires_grad=True), th.randn(9, 7)
    (expected := body(x)).backward(grad)
    output, backward = Tower(stack_of(5, body), flat)(x.detach().numpy(), mixed_precision=False)
    backward(grad.numpy().copy(), grads := flat.zeros())
    actual = [th.from_numpy(output), th.from_numpy(backward(grad.numpy().copy())), *flat.views(grads)]
    th.testing.assert_close(actual, [expected, x.grad, *(p.grad for p in flat.parameters)], rtol=1e-4, atol=1e-5)
