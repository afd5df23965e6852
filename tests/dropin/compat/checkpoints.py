"""Things that programs keep in checkpoints. Run as a script, this pickles them into the file that is named."""

import collections
import contextlib
import dataclasses
import functools
import importlib
import pickle
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from jax import lax, nn, tree_util
from jax.sharding import AbstractMesh, AxisType, NamedSharding, PartitionSpec

DTYPES = "bool int4 uint8 int32 float8_e4m3fn bfloat16 float16 float32 complex64".split()
X = np.float32([[-1, 0.5, 2], [3, -2, 1]])
Pair = collections.namedtuple("Pair", "left right")


@tree_util.register_dataclass
@dataclasses.dataclass
class Layer:
    weights: object
    name: str = dataclasses.field(metadata={"static": True})


@tree_util.register_pytree_node_class
class Box:
    def tree_flatten(self):
        return (1, {"inner": 2}), "label"

    @classmethod
    def tree_unflatten(cls, label, children):
        return cls()


@tree_util.register_static
@dataclasses.dataclass(frozen=True)
class Setting:
    depth: int


def data():
    """These compare equal."""
    nested = [Pair(1, None), Layer(1, "first"), Box(), Setting(3), {"b": (), "a": (1,)}, tree_util.Partial(abs, 1, k=2)]
    nested += [collections.OrderedDict(z=1, a=2), collections.defaultdict(list, a=1)]
    mesh = AbstractMesh((2, 1), ("x", "y"), (AxisType.Auto, AxisType.Explicit))
    rows = NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), PartitionSpec("x"))
    return {
        **{f"array of {name}": jax.device_put(abs(X).astype(getattr(jnp, name))) for name in DTYPES},
        "weak scalar": jnp.asarray(1.5),
        "empty array": jax.device_put(np.zeros((0, 2), "float32")),
        "sharded array": jax.device_put(np.arange(2 * jax.device_count(), dtype="int32"), rows),
        "key": jax.random.key(3),
        "keys": jax.random.wrap_key_data(np.arange(12, dtype="uint32").reshape(2, 3, 2)),
        "raw key": jax.random.PRNGKey(3),
        "key dtype": jax.random.key(3).dtype,
        "tree structure": jax.tree.structure(nested),
        "structure of a leaf": jax.tree.structure(1),
        "structures as keys": {jax.tree.structure((1, 2)): "pair"},
        "key paths": [path for path, _ in tree_util.tree_flatten_with_path(nested)[0]],
        "shape and dtype": jax.ShapeDtypeStruct((2, 3), "bfloat16"),
        "shape of a weak result": jax.eval_shape(lambda: 1.0),
        "shape of keys": jax.ShapeDtypeStruct((2,), jax.random.key(3).dtype),
        "shape with a sharding": jax.ShapeDtypeStruct((2,), "int8", sharding=NamedSharding(mesh, PartitionSpec("x"))),
        "abstract value": jax.core.ShapedArray((2, 3), np.dtype("float32"), weak_type=True),
        "partition spec": PartitionSpec("x", None, ("y", "z"), PartitionSpec.UNCONSTRAINED),
        "mesh": mesh,
        "scalar types": [jnp.float32, jnp.bfloat16, jnp.bool_, jnp.int_],
        "options": [lax.Precision.HIGHEST, lax.GatherScatterMode.CLIP, lax.DotAlgorithmPreset.F32_F32_F32],
        "dimension numbers": lax.ConvDimensionNumbers((0, 1), (1, 0), (0, 1)),
        "policies": [jax.checkpoint_policies.dots_saveable, jax.checkpoint_policies.nothing_saveable],
        "named functions": [nn.gelu, nn.softmax, nn.initializers.zeros, lax.exp, lax.dot_general, jnp.sum, jnp.fft.fft],
        "more of them": [jax.random.normal, jax.scipy.special.erf, nn.logsumexp, jax.scipy.stats.norm.logpdf],
    }


def functions():
    """These give equal values and gradients. JAX needs cloudpickle for most."""
    doubled = jax.custom_jvp(lambda x, y: x * y)
    doubled.defjvps(lambda g, _, x, y: 2 * g * y, lambda g, _, x, y: g * x)
    clipped = jax.custom_vjp(lambda x: x)
    clipped.defvjp(lambda x: (x, None), lambda _, g: (g / 2,))
    straight_through = jax.custom_jvp(jnp.floor)
    straight_through.defjvps(lambda g, *_: g)

    @functools.wraps(jnp.sin)
    def not_the_sine(x):
        return x * x

    array_class, made = jax.Array, nn.initializers
    initializers = {
        "lecun_normal": made.lecun_normal(),
        "glorot_uniform": made.glorot_uniform(),
        "normal": made.normal(2.0),
        "orthogonal": made.orthogonal(),
        "constant": made.constant(3),
    }

    def initialised(init, x):
        return x * init(jax.random.key(0), x.shape)

    return {
        **{name: getattr(nn, name) for name in ("relu", "silu", "softplus", "log_softmax", "relu6")},
        **{name: functools.partial(initialised, init) for name, init in initializers.items()},
        "tanh": jnp.tanh,
        "norm": jnp.linalg.norm,
        "ufunc": tree_util.Partial(jnp.add, 1),
        "dot": functools.partial(jnp.dot, X.T),
        "partial of a partial": tree_util.Partial(functools.partial(nn.gelu, approximate=False)),
        "jitted": functools.partial(jax.jit(lambda n, x: x * len(n), static_argnums=0), "abc"),
        "custom_jvp": lambda x: doubled(x, x),
        "custom_vjp": clipped,
        "own rule for a library function": straight_through,
        "wrapper with a library function's name": jax.jit(not_the_sine),
        "own ufunc": jnp.frompyfunc(jax.jit(not_the_sine), 1, 1),
        "type test": lambda x: x * isinstance(x, array_class),
    }


def models():
    """Each with the function that runs it."""
    import equinox as eqx
    import optax
    from flax import linen, nnx
    from flax.core import freeze
    from flax.training.train_state import TrainState

    key, dense, optimiser = jax.random.key(0), linen.Dense(2), optax.adam(0.1)
    params = dense.init(key, X)
    state = TrainState.create(apply_fn=dense.apply, params=params, tx=optimiser)
    layer = nnx.Linear(3, 2, rngs=nnx.Rngs(0))
    return {
        "optax state": (optimiser.init(params), lambda s: optimiser.update(params, s)),
        "linen parameters": (freeze(params), lambda p: dense.apply(p, X)),
        "train state": (state, lambda s: s.apply_fn(s.apply_gradients(grads=s.params).params, X)),
        "nnx state": (nnx.state((layer, nnx.Rngs(1))), lambda s: s[0]["kernel"][...] + s[1]["default"]["count"][...]),
        "nnx model": (layer, lambda model: model(X)),
        "equinox layer": (eqx.nn.Linear(3, 2, key=key), lambda model: model(X[0])),
        "equinox model": (eqx.nn.MLP(3, 2, 2, 1, nn.relu, key=key), lambda model: eqx.filter_jit(model)(X[0])),
    }


def write(path):
    """By pickler and name. What JAX cannot pickle is left out."""
    things = {**data(), **functions(), **{name: model for name, (model, _) in models().items()}}
    things["rbg key"] = jax.random.key(0, impl="rbg")
    written = collections.defaultdict(dict)
    for pickler in ("pickle", "cloudpickle"):
        for name, thing in things.items():
            with contextlib.suppress(ImportError, pickle.PicklingError, AttributeError, TypeError):
                written[pickler][name] = importlib.import_module(pickler).dumps(thing)
    Path(path).write_bytes(pickle.dumps(written))


if __name__ == "__main__":
    importlib.import_module("checkpoints").write(sys.argv[1])  # So that its classes are not those of `__main__`.
