"""Everything that a user can hold, to pickle. Run as a script, this writes the file of the release that runs it.

jiffy run tests/dropin/compat/picklable.py tests/dropin/compat/stored/RELEASE-pyVERSION.sweep
"""

import contextlib
import enum
import importlib
import lzma
import pickle
import pkgutil
import sys
from pathlib import Path
from types import ModuleType

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
from jax import lax

import jiffy

PICKLERS = {"pickle": pickle, "cloudpickle": cloudpickle}
X = np.array([[2.0, 1.0], [1.0, 3.0]], np.float32)


def public_modules(package=jiffy):
    yield package
    for child in pkgutil.iter_modules(getattr(package, "__path__", ())):
        if not child.name.startswith("_") and child.name not in ("cli", "compat"):
            yield from public_modules(importlib.import_module(f"{package.__name__}.{child.name}"))


def public_names():
    """Each function, class and constant, and each member of an enum, by its path."""
    internals = "ad_checkpoint api_util core custom_derivatives extend.core stages".split()
    modules = {module.__name__: module for module in public_modules()}
    modules |= {f"jiffy.{path}": importlib.import_module(f"jiffy.{path}") for path in internals}
    for path, module in {**modules, "jiffy.checkpoint_policies": jax.checkpoint_policies}.items():
        for name in sorted(getattr(module, "__all__", None) or dir(module)):
            value = getattr(module, name)
            if name.startswith("_") or isinstance(value, ModuleType) or is_not_offered(module, value):
                continue
            yield f"{path}.{name}", value
            if isinstance(value, enum.EnumMeta):
                yield from ((f"{path}.{name}.{member.name}", member) for member in value)


def is_not_offered(module, value):
    """What only raises, and what a module with no `__all__` imports for its own use."""
    home = getattr(value, "__module__", None)
    is_listed = hasattr(module, "__all__") or not isinstance(module, ModuleType)
    return home == "jiffy.compat.unsupported" or not (is_listed or home == module.__name__ or type(value) is tuple)


def scaled(x, factor=2.0):
    return jnp.sin(x) * factor


def total(x):
    return scaled(x).sum()


def tangent_rule(primals, tangents):
    return scaled(*primals), 3 * tangents[0]


def forward_rule(x, factor):
    return scaled(x), None


def backward_rule(_, cotangent):
    return 5 * cotangent, None


def batch_rule(size, batched, x):
    return scaled(x), True


def with_rule(wrapper, method, *rules):
    getattr(wrapper, method)(*rules)
    return wrapper


def after_a_call(function):
    function(X)
    return function


def raised_by(function):
    try:
        jax.jit(function)(X)
    except Exception as error:
        return error.with_traceback(None)


def mesh():
    return jax.make_mesh((1,), ("x",))


def initializer(name, *args):
    return jax.tree_util.Partial(getattr(jax.nn.initializers, name)(*args), jax.random.key(0))


# Functions of one matrix.
FUNCTIONS = {
    "jit": lambda: jax.jit(scaled),
    "jit, used": lambda: after_a_call(jax.jit(scaled, static_argnames="factor")),
    "jit of a lambda": lambda: after_a_call(jax.jit(lambda x: jax.nn.relu(x) + jnp.sort(x) @ jnp.linalg.inv(x))),
    "jit of jiffy's function": lambda: jax.jit(jax.nn.relu),
    "custom_jvp": lambda: with_rule(jax.custom_jvp(scaled), "defjvp", tangent_rule),
    "custom_jvp, used": lambda: after_a_call(with_rule(jax.custom_jvp(scaled), "defjvp", tangent_rule)),
    "custom_jvp by parts": lambda: with_rule(jax.custom_jvp(scaled), "defjvps", lambda t, *_: 3 * t, None),
    "custom_vjp": lambda: with_rule(jax.custom_vjp(scaled), "defvjp", forward_rule, backward_rule),
    "custom_gradient": lambda: jax.custom_gradient(lambda x: (scaled(x), lambda g: 7 * g)),
    "custom_vmap": lambda: with_rule(jax.custom_batching.custom_vmap(scaled), "def_vmap", batch_rule),
    "sequential_vmap": lambda: jax.custom_batching.sequential_vmap(scaled),
    "checkpoint": lambda: jax.checkpoint(scaled),
    "checkpoint, used": lambda: after_a_call(jax.checkpoint(scaled, policy=jax.checkpoint_policies.dots_saveable)),
    "checkpoint of names": lambda: jax.checkpoint(scaled, policy=jax.checkpoint_policies.save_only_these_names("a")),
    "grad": lambda: jax.grad(total),
    "value_and_grad": lambda: jax.value_and_grad(total),
    "jacfwd": lambda: jax.jacfwd(scaled),
    "jacrev": lambda: jax.jacrev(scaled),
    "hessian": lambda: jax.hessian(total),
    "vmap": lambda: jax.vmap(scaled),
    "jit of vmap of grad": lambda: jax.jit(jax.vmap(jax.grad(total))),
    "pmap": lambda: (lambda f: lambda x: f(x[:1]))(jax.pmap(scaled)),
    "shard_map": lambda: jax.shard_map(
        scaled, mesh=jax.sharding.Mesh(jax.devices()[:1], "x"), in_specs=jax.P("x"), out_specs=jax.P("x")
    ),
    "checkpoint as a decorator": lambda: jax.checkpoint(static_argnums=())(scaled),
    "jit with shardings": lambda: jax.jit(scaled, out_shardings=jax.NamedSharding(mesh(), jax.P("x"))),
    "checkify": lambda: (lambda f: lambda x: f(x)[1])(checkify().checkify(scaled)),
    "named_call": lambda: jax.named_call(scaled),
    "vectorize": lambda: jnp.vectorize(scaled),
    "pullback": lambda: jax.vjp(scaled, X)[1],
    "pushforward": lambda: jax.linearize(scaled, X)[1],
    "linear_transpose": lambda: jax.linear_transpose(jnp.negative, X),
    "closure_convert": lambda: jax.closure_convert(scaled, X)[0],
    "unravel": lambda: (lambda f: lambda x: f(x.ravel()))(
        importlib.import_module("jax.flatten_util").ravel_pytree([X])[1]
    ),
    "Partial": lambda: jax.tree_util.Partial(jnp.add, 1),
    "Partial of a Partial": lambda: jax.tree_util.Partial(jax.tree_util.Partial(jnp.clip, min=1), max=2),
    "ufunc's method": lambda: jnp.add.reduce,
    "frompyfunc": lambda: jnp.frompyfunc(scaled, 1, 1),
    "array's method": lambda: jnp.asarray(X).dot,
    "gaussian_kde": lambda: jax.scipy.stats.gaussian_kde(jnp.array([[1.0, 2, 4], [0, 5, 1]])),
    **{
        f"initializer {name}": lambda name=name, args=args: (lambda f: lambda x: f(x.shape))(initializer(name, *args))
        for name, *args in [
            ("constant", 2),
            ("normal",),
            ("uniform",),
            ("truncated_normal",),
            ("lecun_normal",),
            ("he_uniform",),
            ("orthogonal",),
        ]
    },
}

VALUES = {
    "array": lambda: jnp.asarray(X),
    "keys": lambda: jax.random.split(jax.random.key(7)),
    "key dtype": lambda: jax.random.key(0).dtype,
    "key implementation": lambda: jax.random.key_impl(jax.random.key(0)),
    "type of an array": lambda: jax.typeof(X),
    "type of a key": lambda: jax.typeof(jax.random.key(0)),
    "shape and dtype": lambda: jax.ShapeDtypeStruct((2,), "int8", sharding=jax.NamedSharding(mesh(), jax.P("x"))),
    "result of eval_shape": lambda: jax.eval_shape(scaled, X),
    "device": lambda: jax.devices()[0],
    "memory": lambda: jax.devices()[0].default_memory(),
    "mesh": mesh,
    "abstract mesh": lambda: mesh().abstract_mesh,
    "empty mesh": lambda: jax.sharding.get_abstract_mesh(),
    "partition spec": lambda: jax.P("x", ("y", "z"), None, jax.P.UNCONSTRAINED),
    "named sharding": lambda: jax.NamedSharding(mesh(), jax.P("x")),
    "sharding of an array": lambda: jnp.ones(1).sharding,
    "shard": lambda: jnp.ones(1).addressable_shards[0],
    "tree structure": lambda: jax.tree.structure({"a": [1, (2, None)], "b": jnp.linalg.slogdet(X)}),
    "structure of a Partial": lambda: jax.tree.structure(jax.tree_util.Partial(abs, 1)),
    "key paths": lambda: [path for path, _ in jax.tree.leaves_with_path({"a": [jnp.linalg.qr(X)]})],
    "flattened index": lambda: jax.tree_util.FlattenedIndexKey(1),
    "finfo": lambda: jnp.finfo("float32").eps,
    "gather dimensions": lambda: lax.GatherDimensionNumbers((0,), (1,), (1,)),
    "scatter dimensions": lambda: lax.ScatterDimensionNumbers((0,), (1,), (1,)),
    "convolution dimensions": lambda: lax.conv_dimension_numbers((1, 1, 1), (1, 1, 1), None),
    "ragged dimensions": lambda: lax.RaggedDotDimensionNumbers((((1,), (1,)), ((), ())), (0,), (0,)),
    "dot algorithm": lambda: lax.DotAlgorithm("float32", "float32", "float32"),
    "tolerance": lambda: lax.Tolerance(atol=1.0),
    **{name: lambda name=name: getattr(jnp.linalg, name)(X) for name in ("eig", "eigh", "qr", "slogdet", "svd")},
    **{name: lambda name=name: getattr(jnp, name)(X) for name in ("unique_all", "unique_counts", "unique_inverse")},
    "mode": lambda: jax.scipy.stats.mode(X),
    "minimum found": lambda: jax.scipy.optimize.minimize(lambda x: x @ x, X[0], method="BFGS")._replace(hess_inv=None),
    "optimiser state": lambda: optimisers().adam(0.1)[0]({"w": X}),
    "unpacked state": lambda: optimisers().unpack_optimizer_state(optimisers().adam(0.1)[0](X)),
    "checked": lambda: checkify().checkify(jnp.log, checkify().float_checks)(-X)[0],
    "program": lambda: jax.make_jaxpr(scaled)(X),
    "symbolic zero": lambda: jax.custom_derivatives.SymbolicZero(jax.typeof(X)),
    "error of a branch": lambda: raised_by(lambda x: bool(x[0, 0])),
    "error of a conversion": lambda: raised_by(np.asarray),
    "error of an integer": lambda: raised_by(lambda x: range(x.astype(int)[0, 0])),
    "error of a number": lambda: raised_by(lambda x: float(x[0, 0])),
    "error of a mask": lambda: raised_by(lambda x: x[x > 0]),
    "error at run time": lambda: jax.errors.JaxRuntimeError("why"),
    "namespace info": lambda: jnp.__array_namespace_info__(),
    "indexer": lambda: jnp.asarray(X).at[0],
    "traced": lambda: jax.jit(scaled).trace(X),
    "lowered": lambda: jax.jit(scaled).lower(X),
    "compiled": lambda: jax.jit(scaled).lower(X).compile(),
    "explanation": lambda: jax.explain(scaled)(X),
    "optimiser": lambda: optimisers().adam(0.1),
    "layer": lambda: importlib.import_module("jax.example_libraries.stax").Dense(2),
}


def optimisers():
    return importlib.import_module("jax.example_libraries.optimizers")


def checkify():
    return importlib.import_module("jax.experimental.checkify")


def things():
    yield from ((name, make()) for name, make in (VALUES | FUNCTIONS).items())
    yield from public_names()


def round_trips(things):
    """The bytes, by pickler and name, of each thing that can be stored and opened again."""
    written = {}
    for name, thing in things:
        for pickler, module in PICKLERS.items():
            with contextlib.suppress(Exception):
                pickle.loads(data := module.dumps(thing, 4))
                if data != written.get(("pickle", name)):
                    written[pickler, name] = data
    return written


if __name__ == "__main__":
    sweep = importlib.import_module("picklable")  # So that its functions are not those of `__main__`.
    Path(sys.argv[1]).write_bytes(lzma.compress(pickle.dumps(sweep.round_trips(sweep.things()))))
