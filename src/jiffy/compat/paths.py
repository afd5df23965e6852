"""The modules of JAX and jaxlib that have no file in jiffy. `gathering.py` makes each from its row here.

Paths leave out `jax.`, and what they point to leaves out `jiffy.`.
"""

from __future__ import annotations


def _each(parent: str, children: str, row: str) -> dict[str, str]:
    return dict.fromkeys([parent, *[f"{parent}.{child}" for child in children.split()]], row)


def _from(module: str, names: str) -> str:
    """The part of a row that takes only some of a module's names. `theirs=ours` renames one."""
    return "".join(f" {name.partition('=')[0]}={module}:{name.rpartition('=')[2]}" for name in names.split())


_VERSION = _from("compat.version", "__version__ __version_info__")
_RUNTIME_TYPES = (
    _from("", "Array Device NamedSharding")
    + _from("sharding", "Sharding SingleDeviceSharding")
    + _from("_engine.core.concrete", "ArrayImpl=ConcreteArray")
    + _from("_engine.topology.devices", "Client Memory=DeviceMemory")
)
_MESHES = "sharding" + _from("", "P make_mesh") + _from("compat._src.shardings", "canonicalize_sharding")

# A row lists the modules to look in, in order, and single names as `name=module:attribute`. "." is jiffy itself.
GATHERED: dict[str, str] = {
    "experimental.compilation_cache": "",
    "experimental.compilation_cache.compilation_cache": _from("compat.settings", "reset_cache set_cache_dir"),
    "experimental.compute_on": _from("compat.hints", "compute_on"),
    "experimental.layout": _from("_engine.topology.sharding", "Format Layout")
    + _from("compat.hints", "with_layout_constraint"),
    "experimental.pjit": _from("", "pjit=jit"),
    "experimental.shard_alike": _from("compat.hints", "shard_alike"),
    "experimental.xla_metadata": _from("compat.hints", "set_xla_metadata"),
    "lib": _VERSION,
    # JAX has dropped these two, and many scripts still open with them.
    "lib.xla_bridge": _from("compat._src.xla_bridge", "default_backend device_count get_backend"),
    "lib.xla_client": "compat.jaxlib.xla_client",
    "_src.ad_checkpoint": "compat.ad_checkpoint" + _from("", "checkpoint checkpoint_policies remat"),
    "_src.api": "." + _from("dtypes", "_dtype=result_type"),
    "_src.array": _from("_engine.core.concrete", "ArrayImpl=ConcreteArray") + " .",
    "_src.basearray": "typing" + _from("", "Array"),
    "_src.callback": _from("", "pure_callback") + _from("experimental", "io_callback"),
    "_src.compilation_cache": _from("compat.settings", "reset_cache set_cache_dir"),
    "_src.compiler": "",  # chex imports this to restrict which back ends compile. jiffy has no hook to patch.
    "_src.config": "compat._src.options",
    "_src.custom_batching": "custom_batching",
    "_src.debugging": _from("debug", "debug_callback=callback debug_print=print") + " debug",
    "_src.dispatch": _from("", "wait_for_tokens=effects_barrier") + _from("compat.interpreters.xla", "apply_primitive"),
    "_src.dlpack": "dlpack",
    "_src.errors": "errors",
    **_each("_src.image", "scale", "image"),
    **_each(
        "_src.lax",
        "ann control_flow control_flow.conditionals control_flow.loops control_flow.solves convolution fft lax other "
        "parallel slicing special windowed_reductions",
        "lax" + _from("_engine.base.dtypes", "_complex_basetype=to_real"),
    ),
    "_src.lax.linalg": "lax.linalg" + _from("compat._src.matrices", "_H=adjoint _T=transposed symmetrize"),
    "_src.layout": _from("_engine.topology.sharding", "Format Layout"),
    "_src.lib": _from("compat.version", "cuda_versions=_cuda_versions version=__version_info__ version_str=__version__")
    + " Device=:Device _jax=compat.jaxlib._jax: jaxlib=compat.jaxlib: xla_client=compat.jaxlib.xla_client:",
    "_src.mesh": _MESHES,
    "_src.mesh_utils": "experimental.mesh_utils",
    "_src.monitoring": "compat.monitoring",
    "_src.named_sharding": "sharding",
    **_each("_src.nn", "functions", "nn"),
    "_src.nn.initializers": "nn.initializers",
    **_each(
        "_src.numpy",
        "array_constructors array_creation indexing lax_numpy polynomial reductions scalar_types setops "
        "sorting tensor_contractions ufunc_api ufuncs vectorize window_functions",
        "numpy",
    ),
    "_src.numpy.einsum": _from("compat._src.einsum_steps", "_default_poly_einsum_handler=plan _einsum=follow")
    + " numpy",
    "_src.numpy.index_tricks": _from("numpy._index_grids", "CClass RClass") + " numpy",
    "_src.numpy.array_methods": _from("numpy._updates", "_IndexUpdateHelper=Indexer _IndexUpdateRef=IndexedArray"),
    "_src.numpy.fft": "numpy.fft",
    "_src.numpy.linalg": "numpy.linalg",
    "_src.numpy.util": _from("numpy", "ndim shape size")
    + _from(
        "numpy._promotion",
        "check_arraylike promote_args promote_args_inexact promote_args_numeric promote_dtypes promote_dtypes_complex "
        "promote_dtypes_inexact promote_dtypes_numeric promote_shapes",
    ),
    **_each("_src.ops", "scatter", "ops"),
    "_src.ops.special": _from("scipy.special", "logsumexp"),
    "_src.partition_spec": _MESHES,
    "_src.pjit": _from("compat.extend.core.primitives", "jit_p")
    + _from("", "pjit=jit")
    + _from("lax", "with_sharding_constraint")
    + _from("sharding", "auto_axes explicit_axes reshard"),
    "_src.pmap": _from("", "pmap"),
    "_src.profiler": "profiler",
    **_each("_src.random", "core", "random"),
    "_src.random.threefry2x32": "compat._src.raw_keys",
    "_src.scipy": "",
    **{f"_src.scipy.{name}": f"scipy.{name}" for name in "fft integrate linalg ndimage signal special stats".split()},
    "_src.scipy.sparse": "",
    "_src.scipy.sparse.linalg": "scipy.sparse.linalg",
    "_src.shard_map": _from("", "shard_map smap"),
    "_src.sharding": "sharding",
    "_src.sharding_impls": "sharding"
    + _from("", "make_mesh")
    + _from("compat._src.shardings", "UNSPECIFIED canonicalize_sharding"),
    "_src.source_info_util": "compat.extend.source_info_util",
    "_src.stages": "compat.stages",
    "_src.ref": "ref",
    **_each(
        "_src.state",
        "indexing primitives types",
        _from("ref", "AbstractRef TransformedRef=Ref ref_addupdate=addupdate ref_get=get ref_set=set ref_swap=swap")
        + _from("_engine.core.cells", "RefEffect")
        + _from("_engine.core.slices", "Slice ds dslice=ds"),
    ),
    "_src.tree": "tree",
    "_src.util": "compat._src.helpers",
    "jaxlib": _VERSION,
    "jaxlib._jax": _RUNTIME_TYPES
    + _from("errors", "JaxRuntimeError")
    + _from("tree_util", "PyTreeDef")
    + _from("stages", "PjitFunction=Wrapped"),
    "jaxlib.version": _VERSION,
    "jaxlib.xla_client": _RUNTIME_TYPES + _from("errors", "XlaRuntimeError=JaxRuntimeError"),
}

_KERNELS = "Only the portable core of Pallas is there."
_SAVING = "Save with orbax.checkpoint or flax.serialization."
NO_JAXLIB = 'The XLA back end needs jaxlib itself: install jiffy with the extra "xla".'
NO_MLIR = "Register mlir.lower_fun(f), where f computes the primitive with other operations or a pure_callback."

# Features that jiffy does not have, with advice. Each module under such a path can be imported, and each name that
# GATHERED does not give raises when it is used.
REFUSED: dict[str, str] = {
    "experimental.array_serialization": _SAVING,
    "experimental.jax2tf": "",
    "experimental.mosaic": _KERNELS,
    "experimental.pallas": _KERNELS,
    "experimental.rnn": "Use jax.lax.scan.",
    "experimental.topologies": "",
    "extend.ifrt_programs": "",
    "extend.mlir": NO_MLIR,
    "extend.pallas": _KERNELS,
    "extend.sharding": "",
    "extend.xla": "",
    "tools": "",
    "_src.lib.gpu_triton": _KERNELS,
    "_src.lib.mlir": NO_MLIR,
    "_src.pallas": _KERNELS,
    "jaxlib.mlir": NO_MLIR,
}

# Single names that can be imported, and raise when they are used.
REFUSED_NAMES: dict[str, str] = {
    "experimental.compute_on": "compute_on2",
    "_src.lax.linalg": "_broadcasting_select_hlo _nan_like_hlo",
    "_src.literals": "TypedComplex TypedFloat TypedInt TypedNdArray",  # Libraries test for these. jiffy makes none.
    "_src.scipy.sparse.linalg": "_gmres_batched _gmres_incremental _gmres_solve _identity _norm _normalize_matvec",
    "jaxlib.xla_client": "CompileOptions HloSharding LoadedExecutable OpSharding Shape Traceback XlaComputation "
    "make_cpu_client pjrt_plugin_loaded register_custom_call_target",
}

# Public names that jiffy lacks. `deferring.py` lets libraries import them.
MISSING_NAMES: dict[str, str] = {
    "experimental": "EArray",
    "lax": "precv psend",
    "profiler": "ProfileData ProfileEvent ProfilePlane register_subprocess start_server stop_server",
}


def advice_on(path: str) -> str | None:
    """None, unless the path is one of REFUSED or lies under one."""
    while path and path not in REFUSED:
        path = path.rpartition(".")[0]
    return REFUSED.get(path)


def has_row(path: str) -> bool:
    return path in GATHERED or path in REFUSED_NAMES or advice_on(path) is not None
