"""Neural network layers as pairs of functions.

`init(key, input_shape)` gives `(output_shape, params)`, and `apply(params, inputs, **kwargs)` the outputs. A shape may
have -1 for its batch size.
"""

from __future__ import annotations

import functools
import math
from collections.abc import Callable, Sequence
from typing import Any

import jiffy.numpy as jnp
from jiffy import lax, random
from jiffy._engine.api.compiling.jit import eval_shape
from jiffy._engine.core.types_of import ShapeDtypeStruct
from jiffy.nn import elu, gelu, leaky_relu, log_softmax, relu, selu, sigmoid, softmax, softplus, standardize
from jiffy.nn.initializers import glorot_normal, normal, ones, zeros

Layer = tuple[Callable[..., Any], Callable[..., Any]]
Shape = Sequence[int]

glorot, randn, logsoftmax = glorot_normal, normal, log_softmax
_GLOROT, _SMALL, _TINY = glorot_normal(), normal(), normal(1e-6)


def _stateless(function: Callable[[Any], Any], shape_rule: Callable[[Any], Any] = lambda shape: shape) -> Layer:
    return lambda key, shape: (shape_rule(shape), ()), lambda params, inputs, **_: function(inputs)


def _shape_after(function: Callable[[Any], Any], shape: Shape, batch_axis: int = 0, to_axis: int = 0) -> Shape:
    """What a function does to a shape, whose batch size it keeps."""
    sizes = list(eval_shape(function, ShapeDtypeStruct([max(size, 1) for size in shape], jnp.float32)).shape)
    sizes[to_axis] = shape[batch_axis]
    return tuple(sizes)


def Dense(out_dim: int, W_init: Any = _GLOROT, b_init: Any = _SMALL) -> Layer:
    """An affine map of the last axis."""

    def init(key: Any, shape: Shape) -> tuple[Shape, Any]:
        weight_key, bias_key = random.split(key)
        return (*shape[:-1], out_dim), (W_init(weight_key, (shape[-1], out_dim)), b_init(bias_key, (out_dim,)))

    return init, lambda params, inputs, **_: jnp.dot(inputs, params[0]) + params[1]


def _convolution(
    operation: Callable[..., Any],
    dimension_numbers: tuple[str, str, str],
    out_chan: int,
    filter_shape: Shape,
    strides: Shape | None = None,
    padding: Any = "VALID",
    W_init: Any = None,
    b_init: Any = _TINY,
) -> Layer:
    input_axes, kernel_axes, output_axes = dimension_numbers
    weight_init = W_init or glorot_normal(kernel_axes.index("I"), kernel_axes.index("O"))

    def convolve(kernel: Any, inputs: Any) -> Any:
        steps = strides or (1,) * len(filter_shape)
        return operation(inputs, kernel, steps, padding, dimension_numbers=dimension_numbers)

    def init(key: Any, shape: Shape) -> tuple[Shape, Any]:
        sizes = dict(zip([axis for axis in kernel_axes if axis not in "IO"], filter_shape))
        sizes.update(I=shape[input_axes.index("C")], O=out_chan)
        weight_key, bias_key = random.split(key)
        kernel = weight_init(weight_key, tuple(sizes[axis] for axis in kernel_axes))
        bias = b_init(bias_key, tuple(out_chan if axis == "C" else 1 for axis in output_axes))
        function = functools.partial(convolve, kernel.astype(jnp.float32))
        return _shape_after(function, shape, input_axes.index("N"), output_axes.index("N")), (kernel, bias)

    return init, lambda params, inputs, **_: convolve(params[0], inputs) + params[1]


GeneralConv = functools.partial(_convolution, lax.conv_general_dilated)
GeneralConvTranspose = functools.partial(_convolution, lax.conv_transpose)
Conv = functools.partial(GeneralConv, ("NHWC", "HWIO", "NHWC"))
ConvTranspose = functools.partial(GeneralConvTranspose, ("NHWC", "HWIO", "NHWC"))
Conv1DTranspose = functools.partial(GeneralConvTranspose, ("NHC", "HIO", "NHC"))


def BatchNorm(
    axis: Any = (0, 1, 2),
    epsilon: float = 1e-5,
    center: bool = True,
    scale: bool = True,
    beta_init: Any = zeros,
    gamma_init: Any = ones,
) -> Layer:
    """Standardise over `axis` with the batch's own statistics, then scale and shift."""
    axes = (axis,) if isinstance(axis, int) else tuple(axis)

    def init(key: Any, shape: Shape) -> tuple[Shape, Any]:
        kept = tuple(size for index, size in enumerate(shape) if index not in [a % len(shape) for a in axes])
        shift_key, gain_key = random.split(key)
        return shape, (beta_init(shift_key, kept) if center else (), gamma_init(gain_key, kept) if scale else ())

    def apply(params: Any, inputs: Any, **_: Any) -> Any:
        result = standardize(inputs, axes, epsilon=epsilon)
        result = result * jnp.expand_dims(params[1], axes) if scale else result
        return result + jnp.expand_dims(params[0], axes) if center else result

    return init, apply


def elementwise(fun: Callable[..., Any], **fun_kwargs: Any) -> Layer:
    """A layer from a function that keeps its argument's shape."""
    return _stateless(functools.partial(fun, **fun_kwargs))


Tanh, Exp, Relu, Sigmoid, Softplus = map(elementwise, (jnp.tanh, jnp.exp, relu, sigmoid, softplus))
Elu, LeakyRelu, Selu, Gelu, Softmax, LogSoftmax = map(elementwise, (elu, leaky_relu, selu, gelu, softmax, log_softmax))
Identity = _stateless(lambda inputs: inputs)
Flatten = _stateless(lambda x: x.reshape(len(x), -1), lambda shape: (shape[0], math.prod(shape[1:])))
FanInSum = _stateless(sum, lambda shapes: shapes[0])


def _pooling(
    combine: str, window_shape: Shape, strides: Shape | None = None, padding: Any = "VALID", spec: str | None = None
) -> Layer:
    layout = spec or f"N{'x' * len(window_shape)}C"

    def on_all_axes(spatial: Shape) -> Shape:
        sizes = iter(spatial)
        return tuple(1 if axis in "NC" else next(sizes) for axis in layout)

    window = on_all_axes(window_shape), on_all_axes(strides or [1] * len(window_shape)), padding

    def pool(inputs: Any) -> Any:
        if combine == "max":
            return lax.reduce_window(inputs, -jnp.inf, lax.max, *window)
        total = lax.reduce_window(inputs, 0.0, lax.add, *window)
        return total if combine == "sum" else total / lax.reduce_window(jnp.ones_like(inputs), 0.0, lax.add, *window)

    return _stateless(pool, lambda shape: _shape_after(pool, shape, layout.index("N"), layout.index("N")))


MaxPool, SumPool, AvgPool = (functools.partial(_pooling, combine) for combine in ("max", "sum", "mean"))


def FanOut(num: int) -> Layer:
    """Repeat the input, once for each branch of a `parallel`."""
    return _stateless(lambda inputs: [inputs] * num, lambda shape: [shape] * num)


def FanInConcat(axis: int = -1) -> Layer:
    """Join the branches along an axis."""

    def joined(shapes: Sequence[Shape]) -> Shape:
        sizes = list(shapes[0])
        sizes[axis] = sum(shape[axis] for shape in shapes)
        return tuple(sizes)

    return _stateless(functools.partial(jnp.concatenate, axis=axis), joined)


def Dropout(rate: float, mode: str = "train") -> Layer:
    """While training, keep each element with probability `rate` and scale to match. `apply` needs `rng=`."""

    def apply(params: Any, inputs: Any, rng: Any = None, **_: Any) -> Any:
        if rng is None:
            raise ValueError("A network with Dropout needs a random key: call it as apply(params, inputs, rng=key).")
        return jnp.where(random.bernoulli(rng, rate, inputs.shape), inputs / rate, 0) if mode == "train" else inputs

    return Identity[0], apply


def _keys(rng: Any, count: int) -> Any:
    return [None] * count if rng is None else random.split(rng, count)


def serial(*layers: Layer) -> Layer:
    """Layers one after another."""

    def init(key: Any, shape: Any) -> tuple[Any, Any]:
        params = []
        for init_layer, _ in layers:
            key, layer_key = random.split(key)
            shape, layer_params = init_layer(layer_key, shape)
            params.append(layer_params)
        return shape, params

    def apply(params: Any, inputs: Any, rng: Any = None, **kwargs: Any) -> Any:
        for (_, apply_layer), layer_params, key in zip(layers, params, _keys(rng, len(layers))):
            inputs = apply_layer(layer_params, inputs, rng=key, **kwargs)
        return inputs

    return init, apply


def parallel(*layers: Layer) -> Layer:
    """Layers side by side, each with its own input."""

    def init(key: Any, shapes: Any) -> tuple[Any, ...]:
        return tuple(zip(*[layer[0](*given) for layer, *given in zip(layers, _keys(key, len(layers)), shapes)]))

    def apply(params: Any, inputs: Any, rng: Any = None, **kwargs: Any) -> list[Any]:
        branches = zip(layers, _keys(rng, len(layers)), params, inputs)
        return [layer[1](*given, rng=key, **kwargs) for layer, key, *given in branches]

    return init, apply


def shape_dependent(make_layer: Callable[[Shape], Layer]) -> Layer:
    """A layer that is chosen once its input's shape is known."""
    return (
        lambda key, shape: make_layer(shape)[0](key, shape),
        lambda params, inputs, **kwargs: make_layer(inputs.shape)[1](params, inputs, **kwargs),
    )
