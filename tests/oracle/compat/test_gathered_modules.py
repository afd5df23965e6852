"""The modules that `compat/paths.py` makes, against JAX's of the same paths."""

import importlib
import subprocess
import sys

import jax
import numpy as np
import pytest

import jiffy
from jiffy.compat import hook, paths, preloading, unsupported

DROPPED_BY_JAX = {"lib.xla_bridge", "lib.xla_client"}


def full(path):
    return path if path.startswith("jaxlib") else f"jax.{path}"


def ours(path):
    return importlib.import_module(hook.alias_in_jiffy(full(path)))


def theirs(path):
    return importlib.import_module(full(path))


@pytest.mark.parametrize("path", sorted(paths.GATHERED.keys() | paths.REFUSED_NAMES.keys()))
def test_each_row_loads_and_names_only_what_jax_has(path):
    assert [name for name in dir(ours(path)) if not hasattr(ours(path), name)] == []
    if path not in DROPPED_BY_JAX:
        single = [entry.partition("=")[0] for entry in paths.GATHERED.get(path, "").split() if "=" in entry]
        is_shared = list(paths.GATHERED.values()).count(paths.GATHERED.get(path)) > 1
        absent = [name for name in paths.REFUSED_NAMES.get(path, "").split() if not hasattr(theirs(path), name)]
        assert absent + [name for name in single if not hasattr(theirs(path), name) and not is_shared] == []


def test_a_private_path_gives_the_public_object():
    assert ours("_src.lax.control_flow").scan is jiffy.lax.scan
    assert ours("_src.numpy").ufuncs.real is jiffy.numpy.real
    assert isinstance(jiffy.jit(abs), ours("_src.lib")._jax.PjitFunction)
    assert ours("_src.lib").xla_client.XlaRuntimeError is jiffy.errors.JaxRuntimeError
    with jiffy.enable_x64():
        assert ours("_src.config").enable_x64.value is True
    assert not hasattr(ours("_src.numpy.lax_numpy"), "nothing")


@pytest.mark.parametrize("path", [path + ".mosaic_gpu" * (path == "experimental.pallas") for path in paths.REFUSED])
def test_a_refused_module_imports_and_raises_when_it_is_used(path):
    for use in (ours(path).Thing, ours(path).Thing.make, ours(f"{path}.below").function):
        assert unsupported.is_refusal(use)
        with pytest.raises(NotImplementedError, match=rf"test_gathered_modules.py:\d+: .* support {full(path)}\."):
            use(1, key=2)


def test_a_refused_name_serves_as_a_type():
    mosaic = ours("experimental.mosaic")

    class Mine(mosaic.Layout):
        pass

    assert not isinstance(jiffy.numpy.ones(1), mosaic.Tile | mosaic.Layout) and not hasattr(Mine, "shape")
    assert mosaic.Tile is mosaic.Tile and issubclass(mosaic.SlowWarning, Warning)


KEY, MATRIX = np.uint32([7, 11]), np.arange(6, dtype=np.float32).reshape(2, 3)
SQUARE = (MATRIX @ MATRIX.T + 1j * MATRIX[:, :2]).astype(np.complex64)


def in_steps(einsum):
    arguments = "ab,cb,cd->da", MATRIX, MATRIX, MATRIX
    operands, steps = einsum._default_poly_einsum_handler(*arguments, einsum_call=True, optimize="optimal")
    return einsum._einsum(operands, [(a, frozenset(b), c) for a, b, c, *_ in steps], None, None)


CALLS = [
    *[
        ("extend.random", lambda m, n=n: m.threefry_2x32(KEY, np.arange(n, dtype=np.uint32).reshape(1, n)))
        for n in (0, 1, 4, 5)
    ],
    ("_src.random.threefry2x32", lambda m: m.threefry_seed(np.int32(5))),
    ("_src.random.threefry2x32", lambda m: m.threefry_split(KEY, (3,))),
    ("_src.random.threefry2x32", lambda m: m.threefry_fold_in(KEY, np.uint32(3))),
    ("_src.random.threefry2x32", lambda m: m.threefry_random_bits(KEY, 16, (2, 3))),
    ("_src.lax.linalg", lambda m: (m._T(SQUARE), m._H(SQUARE), m.symmetrize(SQUARE))),
    ("_src.numpy.einsum", in_steps),
    ("_src.numpy.util", lambda m: m.promote_dtypes_complex(MATRIX, np.int8(1))),
    ("_src.api", lambda m: m._dtype(1.0).name),
    ("_src.dtypes", lambda m: [m.supports_inf(np.dtype(t)) for t in ("f2", "c8", "float8_e4m3fn", "float8_e5m2")]),
    ("_src.util", lambda m: (m.safe_map(max, [1, 4], [3, 2]), m.safe_zip("ab", "cd"), m.concatenate([[1], [2, 3]]))),
    ("_src.util", lambda m: (m.unzip2([]), m.unzip3(["abc", "def"]), m.split_list([1, 2, 3, 4], [1, 2]))),
    ("_src.util", lambda m: (m.partition_list([True, False], "ab"), m.merge_lists([True, False], ["a"], ["b"]))),
    ("_src.util", lambda m: (m.tuple_insert((1, 2), 1, 9), m.tuple_delete((1, 2), 0), m.tuple_update((1, 2), 1, 9))),
    ("_src.util", lambda m: (m.canonicalize_axis(-1, 3), m.ceil_of_ratio(7, 2), m.subvals([1, 2], [(0, 5)]))),
    ("_src.util", lambda m: (m.curry(pow)(2)(3), m.wraps(abs, "new({fun})")(lambda: 0).__name__, m.fun_name(abs))),
    ("_src.util", lambda m: (m.HashablePartial(full, "a") == m.HashablePartial(full, "a"), m.cache()(abs)(-2))),
    ("experimental.shard_alike", lambda m: m.shard_alike({"a": MATRIX}, {"a": MATRIX + 1})),
    ("experimental.xla_metadata", lambda m: (m.set_xla_metadata(a=1)(abs)(-1), m.set_xla_metadata(MATRIX, a=1))),
    ("experimental.compute_on", lambda m: m.compute_on("device_host")(abs)(-1)),
    ("export", lambda m: m.is_symbolic_dim(3)),
]


@pytest.mark.parametrize(("path", "call"), CALLS, ids=[path for path, _ in CALLS])
def test_helpers_agree_with_jax(path, call):
    (found, structure), (wanted, expected) = jax.tree.flatten(call(ours(path))), jax.tree.flatten(call(theirs(path)))
    assert structure == expected
    for a, b in zip(found, wanted):
        np.testing.assert_array_equal(np.asarray(a), np.asarray(b), strict=True)


@pytest.mark.parametrize(
    ("path", "call"),
    [
        ("_src.util", lambda m: m.safe_map(max, [1], [])),
        ("_src.sharding_impls", lambda m: m.canonicalize_sharding(m.PartitionSpec("x"), "f")),
        ("experimental.shard_alike", lambda m: m.shard_alike(MATRIX, MATRIX.T)),
        ("experimental.compute_on", lambda m: m.compute_on("moon")(abs)(1)),
        ("experimental.layout", lambda m: m.with_layout_constraint(MATRIX, "rows")),
    ],
)
def test_helpers_refuse_what_jax_refuses(path, call):
    for module in (ours(path), theirs(path)):
        with pytest.raises(ValueError):
            call(module)


def test_cached_results_follow_the_settings():
    cached = ours("_src.util").cache()(lambda: jiffy.numpy.ones(()).dtype)
    with jiffy.enable_x64():
        wide = cached()
    assert (wide, cached()) == (np.float64, np.float32)


def test_settings_that_tune_xla_have_its_defaults():
    from jiffy.compat.settings import _TUNING

    assert {flag: jax.config.values[f"jax_{flag}"] for flag in _TUNING} == _TUNING


def test_the_modules_held_in_sys_modules_are_those_that_jax_loads():
    source = "import sys, jax; print(*[name[4:] for name in sys.modules if name.startswith('jax.')])"
    loaded = subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True).stdout.split()
    assert {path for path in loaded if not path.startswith("_")} <= set(preloading.LOADED_BY_JAX) <= set(loaded)
