"""Whatever a user can hold: what a release pickled still opens, and what is pickled now names only public paths."""

import io
import lzma
import os
import pickle
import re
import subprocess
import sys
from functools import partial
from pathlib import Path

import cloudpickle
import jax
import jax.numpy as jnp
import numpy as np
import picklable
import pytest
from children import child
from picklable import FUNCTIONS, VALUES, X

import jiffy
from jiffy.compat.hook import STANDIN_FOLDER

HERE = Path(__file__).parent
FILES = sorted((HERE / "stored").glob("*.sweep"))
THIS_PYTHON = "py{}.{}".format(*sys.version_info)

# These hold a traced program, a report on one or rules for its primitives, and so show the inside of the engine.
PROGRAMS = {
    "program", "traced", "lowered", "compiled", "explanation", "pullback", "pushforward", "linear_transpose",
    "closure_convert", "jiffy.experimental.jet.jet_rules",
}  # fmt: skip
# Spellings that JAX has dropped, and jiffy after it. The pickles of the others name what they stood for.
REMOVED = {"jiffy.device_put_replicated", "jiffy.device_put_sharded"}
# They hold timings, rounding errors, or the code of the release that wrote them.
NOT_COMPARABLE = {"explanation", "optimiser", "layer", "minimum found", "traced", "lowered"}


def contents(value):
    """Text that tells apart any two values of one kind."""
    if type(value).__repr__ is object.__repr__:
        names = getattr(value, "__dict__", None) or getattr(value, "__slots__", ())
        return repr([type(value).__name__, *(contents(getattr(value, name)) for name in names)])
    with np.printoptions(precision=3):  # The last digits depend on the machine.
        return re.sub(r"\w+\.py:\d+", "", repr(value))


def check(name, opened, public):
    if name in FUNCTIONS:
        fresh = FUNCTIONS[name]()
        jax.tree.map(partial(np.testing.assert_allclose, rtol=1e-6, err_msg=name), opened(X), fresh(X))
        if name.startswith(("custom_jvp", "custom_vjp", "custom_gradient")):
            found, wanted = (jax.grad(lambda x, f=f: f(x).sum())(X) for f in (opened, fresh))
            np.testing.assert_array_equal(found, wanted, name)
    elif name in VALUES:
        fresh = VALUES[name]()
        assert type(opened) is type(fresh), name
        assert name in NOT_COMPARABLE or contents(opened) == contents(fresh), name
    elif isinstance(fresh := public.get(name), type) or hasattr(fresh, "__code__"):
        # Closures come back as copies.
        is_copy = hasattr(fresh, "__code__") and fresh.__closure__ and opened.__code__.co_name == fresh.__code__.co_name
        assert opened in (fresh, getattr(fresh, "__wrapped__", None)) or is_copy, name
    elif name in public:
        assert isinstance(fresh, type(opened)), name


@pytest.fixture(scope="module")
def public():
    return dict(picklable.public_names())


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.stem)
def test_what_a_release_pickled_opens_and_works(file, public):
    written = pickle.loads(lzma.decompress(file.read_bytes()))
    assert len(written) > 1400
    for (pickler, name), data in written.items():
        # cloudpickle stores bytecode, which only the same version of Python can run.
        if name not in REMOVED and (pickler == "pickle" or file.stem.endswith(THIS_PYTHON)):
            check(name, pickle.loads(data), public)


@pytest.mark.parametrize("shim", [False, True])
def test_it_opens_in_a_process_that_has_imported_nothing(shim):
    written = pickle.loads(lzma.decompress(FILES[0].read_bytes()))
    path = [entry for entry in os.environ["PYTHONPATH"].split(os.pathsep) if shim or entry != STANDIN_FOLDER]
    source = "import pickle, sys; print(pickle.load(sys.stdin.buffer))"
    for name in ("shape and dtype", "tree structure"):
        done = subprocess.run(
            [sys.executable, "-c", source],
            input=written["pickle", name],
            env=os.environ | {"PYTHONPATH": os.pathsep.join(path)},
            capture_output=True,
            timeout=60,
        )
        assert done.stdout.decode().strip() == str(VALUES[name]()), done.stderr


def test_the_old_paths_are_only_for_unpicklers():
    child("""
        import pytest
        with pytest.raises(ModuleNotFoundError):
            import jiffy._engine.core.pytree_def
    """)


def private_paths(data):
    """The private modules of jiffy that opening this imports."""
    modules = []

    def noting(function):
        return lambda path: modules.append(path.partition(":")[0]) or function(path)

    class Unpickler(pickle.Unpickler):
        def find_class(self, module, name):
            modules.append(module)
            found = super().find_class(module, name)
            return noting(found) if name in ("subimport", "resolve_name") else found

    Unpickler(io.BytesIO(data)).load()
    return {module for module in modules if re.match(r"jiffy\b.*\.(_|compat\b)", module)}


def test_private_paths_are_noticed():
    from jiffy._engine.base import dtypes

    assert private_paths(cloudpickle.dumps(lambda: dtypes.kind)) == {"jiffy._engine.base.dtypes"}
    assert private_paths(pickle.dumps(dtypes.kind)) == {"jiffy._engine.base.dtypes"}


def test_new_pickles_name_only_public_paths_and_open_as_they_were(public):
    written = picklable.round_trips(picklable.things())
    assert {name for _, name in written} >= {*VALUES, *FUNCTIONS, *public} - PROGRAMS
    for (pickler, name), data in written.items():
        check(name, pickle.loads(data), public)
        if name not in PROGRAMS:
            assert not private_paths(data), (pickler, name)
            assert pickler == "cloudpickle" or b"_engine" not in data, name


def test_values_name_public_paths_before_anything_has_asked_for_their_classes():
    code = f"""
        import cloudpickle, picklable
        for name, make in (picklable.VALUES | picklable.FUNCTIONS).items():
            if name not in {PROGRAMS}:
                data = cloudpickle.dumps(make())
                print(name, data.hex(), sep=":")
    """
    lines = child(code, first=f"import sys; sys.path.insert(0, {str(HERE)!r})", seconds=120).splitlines()
    assert len(lines) == len({*VALUES, *FUNCTIONS} - PROGRAMS)
    assert not any(b"_make_skeleton_class".hex() in line for line in lines)  # That would be a copy of a class.
    for name, _, text in (line.partition(":") for line in lines):
        assert not private_paths(bytes.fromhex(text)), name


def test_public_functions_and_objects_come_back_as_themselves():
    for thing in (jnp.abs, jnp.add, jnp.mgrid, jax.nn.swish, jax.remat, jax.enable_x64, jax.config, jiffy.num_threads):
        assert pickle.loads(pickle.dumps(thing)) is thing


def test_a_jitted_function_keeps_its_shardings():
    code = """
        import pickle
        sharding = jax.NamedSharding(jax.sharding.Mesh(jax.devices(), "x"), jax.P("x"))
        opened = pickle.loads(pickle.dumps(jax.jit(jnp.sin, out_shardings=sharding)))
        assert opened(jnp.ones(4)).sharding == sharding
    """
    child(code, devices=2)


def test_a_type_keeps_its_sharding():
    mesh = jax.sharding.AbstractMesh((2,), ("x",), (jax.sharding.AxisType.Explicit,))
    aval = jax.core.ShapedArray((4,), "float32", sharding=jax.NamedSharding(mesh, jax.P("x")))
    assert pickle.loads(pickle.dumps(aval)) is aval and aval.sharding.spec[0] == "x"
