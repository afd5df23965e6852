"""What a library finds in `sys.modules` and in jaxlib after `import jax`, with jaxlib itself installed or not."""

import pytest
from children import child

HIDE_JAXLIB = """
from importlib.machinery import PathFinder
find = PathFinder.find_spec
if find("jaxlib.xla_client", find("jaxlib").submodule_search_locations):  # The shim's has none, and can stay.
    PathFinder.find_spec = lambda name, *args: None if name == "jaxlib" else find(name, *args)
"""


def test_modules_are_there_and_load_only_when_they_are_used():
    child("""
        import importlib, inspect, pickle, sys, jiffy, scipy.special
        from jiffy.compat.preloading import LOADED_BY_JAX
        assert sys.modules["jax.numpy"] is jnp and "jaxlib" in sys.modules
        pickle.dumps(scipy.special.gammaln), inspect.getmodule(sys._getframe())  # These search every module.
        assert "jiffy.profiler" not in sys.modules and "jiffy.compat.stages" not in sys.modules
        assert sys.modules["jax.core"].Tracer is jax.core.Tracer
        assert hasattr(sys.modules["jax.random"], "key")
        from jax.stages import Compiled
        import jax.interpreters.ad
        for path in LOADED_BY_JAX:
            assert importlib.import_module("jax." + path) is importlib.import_module("jiffy." + path), path
        assert Compiled is jax.stages.Compiled and jax.experimental.compilation_cache.compilation_cache.reset_cache
    """)


@pytest.mark.parametrize("first", ["", "import jaxlib", HIDE_JAXLIB, HIDE_JAXLIB + "import jaxlib.xla_client"])
def test_jaxlib_has_the_class_of_a_compiled_function(first):
    code = """
        import jaxlib
        assert isinstance(jax.jit(abs), jaxlib._jax.PjitFunction) and jaxlib.__version__ and jax.lib.__version__
        from jaxlib._jax import PjitFunction
        assert PjitFunction is type(jax.jit(abs))
    """
    child(code, first=first)


def test_without_jaxlib_its_names_are_jiffys():
    code = """
        import importlib.util
        from jaxlib import xla_client
        from jaxlib.mlir import ir
        assert xla_client.XlaRuntimeError is jax.errors.JaxRuntimeError
        assert isinstance(jax.devices()[0], xla_client.Device) and isinstance(jnp.ones(1), xla_client.ArrayImpl)
        assert not hasattr(xla_client, "nothing") and importlib.util.find_spec("jaxlib.nothing") is None
        try:
            ir.RankedTensorType.get([1])
        except NotImplementedError as error:
            print(error)
    """
    assert "does not support jaxlib.mlir.ir.RankedTensorType.get" in child(code, first=HIDE_JAXLIB)


@pytest.mark.parametrize(
    "first",
    [
        "import importlib; assert 'normal' in dir(found := importlib.import_module('jax.random')) and found.__file__",
        "import pickle; assert pickle.loads(b'cjax._src.core\\nShapedArray\\n.').__name__ == 'ShapedArray'",
    ],
)
def test_a_submodule_can_be_what_first_imports_jax(first):
    child("", first=first)


@pytest.mark.parametrize("platform", ["xla", "tpu"])
def test_without_jaxlib_the_xla_back_end_says_what_to_install(platform):
    with pytest.raises(AssertionError, match='Unknown backend .* the extra "xla"'):
        child("jax.devices()", first=HIDE_JAXLIB, JAX_PLATFORMS=platform, TPU_LIBRARY_PATH="libtpu.so")
