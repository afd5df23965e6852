"""Rows for the functions that fit no library's own table: solvers, pytrees, questions about types, files.

A row's call takes the function, then the package (jiffy or JAX), then the row's arrays.
"""

import dataclasses
import importlib
import io
import tempfile
from collections.abc import Callable
from typing import NamedTuple

import numpy as np


class Row(NamedTuple):
    module: str
    name: str
    call: Callable
    arrays: tuple
    smooth: bool
    tolerance: float

    def bound(self, package):
        function = getattr(importlib.import_module(f"{package.__name__}.{self.module}"), self.name)
        return lambda *arrays: self.call(function, package, *arrays)


ROWS: list[Row] = []


def table(module):
    def row(names, call, *arrays, smooth=True, tolerance=1e-9):
        ROWS.extend(Row(module, name, call, arrays, smooth, tolerance) for name in names.split())

    return row


def given(*static, **options):
    return lambda f, m, *arrays: f(*arrays, *static, **options)


def of_each(*values):
    return lambda f, m: [f(value) for value in values]


def of_pairs(*values):
    return lambda f, m: [f(a, b) for a in values for b in values]


rng = np.random.default_rng(0)
V, M, IMAGE, FILTER = (rng.normal(size=shape) for shape in (3, (4, 3), (1, 2, 4, 5), (3, 2, 2, 2)))
DEFINITE, SIMPLEX = M.T @ M + np.eye(3), np.array([0.25, 0.125, 0.625])
TYPES = "bool uint8 int8 int32 uint64 float16 float32 complex64".split()
VALUES = 1, 2.5, 1j, np.float32(1), np.ones(()), np.ones((2, 0), np.complex64)
NHWC = ("NHWC", "HWIO", "NHWC")


def cube_root(custom_root, m, a):
    return custom_root(
        lambda x: x**3 - a, a, lambda f, x: m.numpy.cbrt(m.lax.stop_gradient(a)), lambda g, y: y / g(a**0)
    )


def unconstrained(constrain, m, x):
    return constrain(x, m.sharding.SingleDeviceSharding(m.devices()[0]))


row = table("lax")
row("approx_max_k", given(2, 0), M)
row("broadcast_shapes", given((3, 1), (0,), ()))
row("cond", lambda f, m, x: [f(x[n] > 0, m.lax.sin, m.lax.square, x) for n in (0, 1)], V)
row("conv_dimension_numbers", given((1, 4, 5, 2), (2, 2, 2, 3), NHWC))
row("conv_general_permutations", given(("NHWC", "OWHI", "CNWH")))
row("conv_general_shape_tuple conv_transpose_shape_tuple", given((2, 9, 8, 3), (3, 2, 3, 4), (2, 3), "SAME", NHWC))
row("conv_shape_tuple", given((2, 3, 9, 8), (4, 3, 3, 2), (2, 3), [(1, 2), (0, 1)]))
row("conv_with_general_padding", given((1, 2), [(1, 0), (2, 1)], (2, 1), (1, 2)), IMAGE, FILTER)
row("custom_root", cube_root, SIMPLEX)
row("dtype", of_each(*VALUES))
row("dynamic_update_slice_in_dim", lambda f, m, x, y: [f(x, y[None], start, 0) for start in (1, -1, 9)], M, V)
row("empty", lambda f, m: [(x.shape, x.dtype) for x in (f((2, 0), "int8"), f((3,), "float32"))])
row("fori_loop", lambda f, m, x: f(1, 4, lambda n, v: m.lax.sin(v) * n, x), V)
row("padtype_to_pads", lambda f, m: [f((9, 8), (4, 2), (2, 3), name) for name in ("SAME", "SAME_LOWER", "VALID")])
row("pbroadcast", lambda f, m, x: m.vmap(lambda v: f(v, "i", 2), axis_name="i")(x), M)
row("pcast", lambda f, m, x: m.vmap(lambda v: f(v, "i", to="varying"), axis_name="i")(x), M)
row("reduce_window_shape_tuple", given((9, 8), (3, 2), (2, 3), [(1, 2), (0, 1)], (2, 1), (1, 3)))
row("stage", given(), V)
row("with_sharding_constraint", unconstrained, V)


def saved_and_loaded(m, write):
    file = io.BytesIO()
    write(file, m.numpy.arange(3))
    return m.numpy.load(io.BytesIO(file.getvalue()))


def printed_within(printoptions, m):
    with printoptions(precision=2):
        return str(m.numpy.asarray(V))


def printed_after(set_printoptions, m):
    with np.printoptions():
        set_printoptions(threshold=2, edgeitems=1)
        return str(m.numpy.asarray(V))


def read_back(fromfile, m):
    with tempfile.TemporaryFile() as file:
        V.tofile(file)
        file.seek(0)
        # JAX refuses, and advises this instead.
        return fromfile(file) if m.__name__ == "jiffy" else m.numpy.asarray(np.fromfile(file))


row = table("numpy")
row("array_repr array_str", lambda f, m: f(V, precision=3))
row("broadcast_shapes", given((3, 1), (0,), ()))
row("can_cast promote_types result_type", of_pairs(*TYPES))
row("einsum_path", lambda f, m: f("ab,bc,c->a", M, DEFINITE, V, optimize="optimal")[0])
row("fromfile", read_back)
row("get_printoptions", lambda f, m: f()["precision"])
row("iscomplexobj isrealobj isscalar iterable ndim shape size", of_each(*VALUES))
row("isdtype", lambda f, m: [f(np.dtype(t), kind) for t in TYPES for kind in ("integral", "real floating", "numeric")])
row("issubdtype", of_pairs(*TYPES, np.integer, np.inexact))
row("load", lambda f, m: saved_and_loaded(m, np.save))
row("printoptions", printed_within)
row("save", lambda f, m: saved_and_loaded(m, f))
row("savez", lambda f, m: saved_and_loaded(m, f)["arr_0"])
row("set_printoptions", printed_after)

row = table("dtypes")
row("canonicalize_dtype itemsize_bits", of_each(*TYPES, "bfloat16"))
row("issubdtype", lambda f, m: [f(t, kind) for t in (*TYPES, "bfloat16") for kind in (np.floating, m.dtypes.extended)])
row("result_type", of_pairs(*VALUES, "int8", "bfloat16"))
row("scalar_type_of", of_each(*VALUES))
for module in ("dtypes", "numpy"):
    table(module)("finfo", lambda f, m: [(float(f(t).eps), float(f(t).max)) for t in ("bfloat16", "complex64")])
    table(module)("iinfo", lambda f, m: [(f(t).min, f(t).max) for t in ("int4", "int8", "uint64")])

row = table("random")
row("PRNGKey", of_each(0, -1, 2**40))
row("key", lambda f, m: m.random.key_data(f(7)))
row("key_dtype", lambda f, m: str(f("threefry2x32")))
row("key_impl", lambda f, m: str(f(m.random.key(0))))
row("wrap_key_data", lambda f, m, words: m.random.bits(f(words), (3,)), np.uint32([1, 2]))

row = table("nn")
row("one_hot", given(3, axis=0), np.int8([2, -1, 0, 7]))
BLOCKS = [np.float32(x[None]) for x in (M[:, :2], M[1:, 1:], M[:, :1], V[:, None])]
row("scaled_matmul", given(), *BLOCKS, smooth=False, tolerance=1e-5)
table("nn.initializers")("zeros ones", lambda f, m: f(m.random.key(0), (2, 0, 3), "float16"))

row = table("scipy.special")
row("bernoulli", given(8))
row("logsumexp softmax log_softmax", given(axis=0), M)

row = table("scipy.stats")
row("mode", lambda f, m, x: tuple(f(x, 0)), np.round(M), smooth=False)
row("rankdata", given(axis=0), np.round(M), smooth=False)
row("sem", given(1, 0), M)
table("scipy.stats.dirichlet")("logpdf pdf", given(), SIMPLEX[:2], V**2)
table("scipy.stats.multinomial")("logpmf pmf", lambda f, m, p: f(np.array([1, 0, 3]), 4, p / p.sum()), SIMPLEX)
table("scipy.stats.multivariate_normal")("logpdf pdf", lambda f, m, x, c: f(x, V, c + c.T), M, DEFINITE)
table("scipy.stats.poisson")("entropy", given(), SIMPLEX * 40, tolerance=1e-5)

table("scipy.sparse.linalg")("bicgstab cg gmres", lambda f, m, a, b: f(a + a.T, b, tol=1e-13)[0], DEFINITE, V)
table("scipy.optimize")(
    "minimize",
    lambda f, m, centre: f(lambda x: m.numpy.cosh(x - centre).sum(), 0 * centre, method="BFGS").x,
    V,
    smooth=False,
    tolerance=1e-4,
)
table("experimental.ode")(
    "odeint",
    lambda f, m, y, rate: f(
        lambda y, t, k: m.numpy.cos(t) - k * y, y, np.array([0, 0.5, 2]), rate, rtol=1e-11, atol=1e-11
    ),
    V,
    SIMPLEX,
    tolerance=1e-7,
)


def flattened_and_restored(ravel_pytree, m, x, y):
    flat, restore = ravel_pytree({"b": x, "a": (y, None, np.int8(3), x[:0])})
    return flat, restore(flat)


table("flatten_util")("ravel_pytree", flattened_and_restored, M, V)

TREE = {"b": [1, (2, None)], "a": 3, "c": ()}


def subtract(a, b):
    return a - b


def rebuilt(m, tree):
    """What a registration decides: the leaves, their paths, and the object that they are put back into."""
    paths = [m.tree_util.keystr(path) for path, _ in m.tree.leaves_with_path(tree)]
    return paths, vars(m.tree.map(lambda leaf: leaf * 2, tree))


def new_class(m):
    @dataclasses.dataclass(frozen=True)
    class Box:
        value: int
        label: int

        def tree_flatten(self):
            return (self.value,), self.label

        def tree_flatten_with_keys(self):
            return [(m.tree_util.GetAttrKey("value"), self.value)], self.label

        @classmethod
        def tree_unflatten(cls, label, children):
            return cls(*children, label)

    return Box


def registered(arguments):
    def call(register, m):
        box = new_class(m)
        register(box, *arguments(box))
        return rebuilt(m, box(1, 5))

    return call


def with_static_field(static, m):
    box = dataclasses.make_dataclass("Box", ["value", ("label", int, static(default=5))])
    return rebuilt(m, m.tree_util.register_dataclass(box)(1))


for module, prefix in (("tree", ""), ("tree_util", "tree_")):
    row = table(module)
    row(prefix + "all", of_each(TREE, [1, {"a": 0}], None))
    row(prefix + "broadcast", given({"a": 7, "b": 8, "c": 9}, TREE))
    for name in ("flatten", "flatten_with_path", "leaves", "leaves_with_path", "structure"):
        row(prefix + name, lambda f, m: repr([f(TREE), f(TREE, is_leaf=lambda node: isinstance(node, tuple))]))
    row(prefix + "map", lambda f, m, x: f(m.numpy.multiply, {"a": x, "b": [x, None]}, {"a": 2, "b": [x, None]}), V)
    row(prefix + "map_with_path", lambda f, m: f(lambda path, leaf: (m.tree_util.keystr(path), leaf), TREE))
    row(prefix + "reduce", lambda f, m: [f(subtract, TREE), f(subtract, TREE, 10)])
    row(prefix + "reduce_associative", lambda f, m: [f(str.__add__, list("abcde")), f(max, (), identity=0)])
    row(prefix + "transpose", lambda f, m: f(m.tree.structure([0, 0]), None, [{"a": 1, "b": 2}, {"a": 3, "b": 4}]))
    row(prefix + "unflatten", lambda f, m: f(m.tree.structure(TREE), "xyz"))
table("tree")("static", with_static_field)

row = table("tree_util")
row("all_leaves", of_each([1, 2], [1, [2]], [None]))
row("flatten_one_level", lambda f, m: list(f(TREE)[0]))
row("flatten_one_level_with_keys", lambda f, m: repr(list(f(TREE)[0])))
row("is_tree_node", of_each(list, int, type(None), set))
row("keystr", lambda f, m: [f(path, simple=True, separator="/") for path, _ in m.tree.leaves_with_path(TREE)])
row("register_dataclass", registered(lambda box: (["value"], ["label"])))
row("register_pytree_node", registered(lambda box: (box.tree_flatten, box.tree_unflatten)))
row("register_pytree_with_keys", registered(lambda box: (box.tree_flatten_with_keys, box.tree_unflatten)))
row("register_pytree_node_class register_pytree_with_keys_class register_static", registered(lambda box: ()))
row("treedef_children", lambda f, m: repr(f(m.tree.structure(TREE))))
row("treedef_is_leaf", lambda f, m: [f(m.tree.structure(tree)) for tree in (1, None, [], [1])])
row("treedef_tuple", lambda f, m: repr(f([m.tree.structure(TREE), m.tree.structure(1)])))

row = table("scipy.cluster.vq")
row("vq", lambda f, m, x, y: [f(x, y), f(x[:, 0], y[0])], M, DEFINITE / 4)

row = table("numpy")
row("minmax", given(1, initial=(0.0, 0.5)), M)
row("top_k", lambda f, m, x: [f(x, 2, axis=0), f(x, 1, mode="smallest")], M)

row = table("lax")
row("rng_uniform", lambda f, m: [(x.shape, x.dtype, x.weak_type) for x in (f(0, 5, (2,)), f(V[0], V[0], ()))])
