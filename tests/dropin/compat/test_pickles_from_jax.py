"""What JAX pickled opens, and works, while jiffy stands in for it."""

import base64
import importlib
import os
import pickle
import subprocess
import sys
from pathlib import Path

import checkpoints
import jax
import numpy as np
import pytest
from children import child
from numpy.testing import assert_allclose

from jiffy.compat.hook import STANDIN_FOLDER

WRITTEN_BY_JAX = {
    "array": (
        "gASVzwAAAAAAAACMDmpheC5fc3JjLmFycmF5lIwSX3JlY29uc3RydWN0X2FycmF5lJOUKIwWbnVtcHkuX2NvcmUubXVsdGlhcnJheZSMDF9y"
        "ZWNvbnN0cnVjdJSTlIwFbnVtcHmUjAduZGFycmF5lJOUSwCFlEMBYpSHlChLAUsDhZRoBowFZHR5cGWUk5SMAmY0lImIh5RSlChLA4wBPJRO"
        "Tk5K/////0r/////SwB0lGKJQwwAAAAAAACAPwAAAECUdJR9lIwJd2Vha190eXBllIlzdJRSlC4="
    ),
    "key": (
        "gASVwwEAAAAAAACMFGpheC5fc3JjLnJhbmRvbS5wcm5nlIwMUFJOR0tleUFycmF5lJOUKYGUfZQojAVfaW1wbJRoAIwIUFJOR0ltcGyUk5Qo"
        "SwKFlIwcamF4Ll9zcmMucmFuZG9tLnRocmVlZnJ5MngzMpSMDXRocmVlZnJ5X3NlZWSUk5RoCYwOdGhyZWVmcnlfc3BsaXSUk5RoCYwUdGhy"
        "ZWVmcnlfcmFuZG9tX2JpdHOUk5RoCYwQdGhyZWVmcnlfZm9sZF9pbpSTlIwMdGhyZWVmcnkyeDMylIwDZnJ5lHSUgZSMCV9jb25zdW1lZJSJ"
        "jAtfYmFzZV9hcnJheZSMDmpheC5fc3JjLmFycmF5lIwSX3JlY29uc3RydWN0X2FycmF5lJOUKIwWbnVtcHkuX2NvcmUubXVsdGlhcnJheZSM"
        "DF9yZWNvbnN0cnVjdJSTlIwFbnVtcHmUjAduZGFycmF5lJOUSwCFlEMBYpSHlChLAUsChZRoHowFZHR5cGWUk5SMAnU0lImIh5RSlChLA4wB"
        "PJROTk5K/////0r/////SwB0lGKJQwgAAAAAAwAAAJR0lH2UjAl3ZWFrX3R5cGWUiXN0lFKUdWIu"
    ),
    "tree": (
        "gASVsQAAAAAAAACMEmpheGxpYi5famF4LnB5dHJlZZSMCVB5VHJlZURlZpSTlCmBlIwSamF4Ll9zcmMudHJlZV91dGlslIwQZGVmYXVsdF9y"
        "ZWdpc3RyeZSTlF2UKChLAEsATk5LAUsBdJQoSwFLAE5OSwBLAXSUKEsESwJOTksBSwN0lChLAEsATk5LAUsBdJQoSwJLAU5OSwFLAnSUKEsF"
        "SwJdlCiMAWGUjAFilGVOSwJLBnSUZYaUYi4="
    ),
}

MODELS = ["optax state", "linen parameters", "nnx state", "equinox layer"]
MODELS_WITH_FUNCTIONS = ["train state", "nnx model", "equinox model"]


def stored(name):
    return pickle.loads(base64.b64decode(WRITTEN_BY_JAX[name]))


def test_an_array_pickled_by_jax_loads():
    assert stored("array").tolist() == [0, 1, 2]


def test_a_key_pickled_by_jax_loads():
    assert jax.random.bits(stored("key")) == jax.random.bits(jax.random.key(3))


def test_a_tree_structure_pickled_by_jax_loads():
    assert stored("tree") == jax.tree.structure({"a": [1, None], "b": (2,)})


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    """The pickles that JAX itself writes."""
    file = tmp_path_factory.mktemp("jax") / "pickles"
    path = [entry for entry in os.environ["PYTHONPATH"].split(os.pathsep) if entry != STANDIN_FOLDER]
    env = os.environ | {"PYTHONPATH": os.pathsep.join(path), "JAX_NUM_CPU_DEVICES": "2", "JAX_PLATFORMS": "cpu"}
    env |= {"JAX_ENABLE_CHECKS": "0", "JAX_DISABLE_MOST_OPTIMIZATIONS": "1"}  # Compiling is most of its time.
    subprocess.run([sys.executable, checkpoints.__file__, file], env=env, check=True)
    found = pickle.loads(file.read_bytes())
    assert b"jax._src.array" in found["pickle"]["weak scalar"]
    return found


def opened(written, pickler, name):
    return pytest.importorskip(pickler).loads(written[pickler][name])


@pytest.mark.parametrize("pickler", ["pickle", "cloudpickle"])
def test_data_opens_equal_and_can_be_pickled_again(written, pickler):
    for name, fresh in (checkpoints.data() | {"sharded array": jax.numpy.arange(4)}).items():
        found = opened(written, pickler, name)
        again = pickle.dumps(found)
        assert b"jiffy.compat" not in again, name
        for each in (found, pickle.loads(again)):
            if isinstance(fresh, jax.Array):
                assert isinstance(each, jax.Array) and jax.typeof(each) == jax.typeof(fresh), name
                assert (each == fresh).all(), name
            else:
                assert type(each) is type(fresh) and each == fresh, name


@pytest.mark.parametrize("name", checkpoints.functions())
def test_a_function_keeps_its_values_and_gradients(written, name):
    def run(function):
        return jax.value_and_grad(lambda x: function(x).sum())(jax.numpy.asarray(checkpoints.X))

    for found, fresh in zip(run(opened(written, "cloudpickle", name)), run(checkpoints.functions()[name])):
        assert_allclose(found, fresh, rtol=1e-5)


@pytest.fixture(scope="module")
def models():
    return checkpoints.models()


@pytest.mark.parametrize(
    ("pickler", "name"),
    [*(("pickle", name) for name in MODELS), *(("cloudpickle", name) for name in MODELS + MODELS_WITH_FUNCTIONS)],
)
def test_a_model_computes_what_a_fresh_one_does(written, models, pickler, name):
    fresh, run = models[name]
    found, expected = run(opened(written, pickler, name)), run(fresh)
    assert jax.tree.structure(found) == jax.tree.structure(expected)
    for ours, theirs in zip(jax.tree.leaves(found), jax.tree.leaves(expected)):
        assert_allclose(ours, theirs, rtol=1e-5)


def test_a_key_of_another_generator(written):
    assert opened(written, "pickle", "rbg key") == jax.random.key(0, impl="rbg")


def test_what_jiffy_lacks_is_refused_by_name():
    with pytest.raises(NotImplementedError, match="jax._src.pallas.core.BlockSpec"):
        pickle.loads(b"cjax._src.pallas.core\nBlockSpec\n)\x81.")


def test_private_modules_stay_missing_for_programs():
    for ask in (importlib.import_module, lambda name: exec(f"import {name}")):
        with pytest.raises(ModuleNotFoundError):
            ask("jax._src.nothing")
    assert importlib.util.find_spec("jax._src.nothing") is None and not hasattr(jax._src, "nothing")


def test_what_older_releases_wrote():
    files = sorted((Path(__file__).parent / "stored").glob("jax-*.pickles"))
    assert files
    fresh = checkpoints.data() | {"short structure": jax.tree.structure([checkpoints.Pair(1, None), {"a": (1,)}])}
    fresh["keys of a path"] = (jax.tree_util.DictKey("a"), jax.tree_util.SequenceKey(1), jax.tree_util.GetAttrKey("b"))
    for file in files:
        for name, stream in pickle.loads(file.read_bytes()).items():
            found = pickle.loads(stream)
            assert type(found) is type(fresh[name]) or isinstance(found, jax.Array), (file.name, name)
            assert np.all(found == fresh[name]), (file.name, name)


OPEN_THE_TREE = f"import base64, pickle, sys; tree = pickle.loads(base64.b64decode({WRITTEN_BY_JAX['tree']!r}))\n"
HIDE_JAXLIB = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
PathFinder.find_spec = lambda name, *args: None if name == "jaxlib" else find(name, *args)
"""


@pytest.mark.parametrize(
    "first",
    [
        pytest.param(OPEN_THE_TREE + "assert 'jaxlib.xla_client' not in sys.modules", id="before any import"),
        pytest.param(HIDE_JAXLIB + OPEN_THE_TREE, id="without jaxlib"),
        pytest.param("import jaxlib.xla_client\n" + OPEN_THE_TREE, id="after jaxlib"),
        pytest.param(
            OPEN_THE_TREE + "from jaxlib import xla_client; xla_client.make_cpu_client()\n" + OPEN_THE_TREE,
            id="before and after jaxlib",
        ),
    ],
)
def test_a_structure_opens_whatever_has_been_imported(first):
    child("assert tree == jax.tree.structure({'a': [1, None], 'b': (2,)})", first=first)
