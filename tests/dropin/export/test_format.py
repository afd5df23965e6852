"""Stored files keep opening, and no file can do more than compute."""

import hashlib
import json
import os
import pickle
import random
import struct
from pathlib import Path

import export_sample
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import export, lax
from numpy.testing import assert_allclose

from jiffy._engine.core.jaxpr import subprograms
from jiffy.export._operations import OPERATIONS

SAMPLE = Path(__file__).with_name("format_1.bin").read_bytes()
HEADER = struct.Struct("<8sIQQ32s")
ROUNDS = 1500 if os.environ.get("JIFFY_TEST_SWEEP") else 30
ODD_VALUES = [
    -1, 0, 1, 2, 3, 5, 64, -(2**31), 2**31, 2**48, -(2**48), 2**63, 10**40, 0.5, True, False, None, "", "os.system", [],
    [0], [1, 0], [[]], {}, {"size": 0}, {"array": 0}, {"dtype": "int8"}, {"dtype": "bool"}, {"dtype": "complex64"},
    {"dtype": "threefry_key"}, {"dtype": "float0"}, {"dtype": "object"},
]  # fmt: skip


def opened(blob):
    end = HEADER.size + HEADER.unpack_from(blob)[2]
    return json.loads(blob[HEADER.size : end]), bytes(blob[end:])


def sealed(description, contents, version=1):
    text = description if type(description) is bytes else json.dumps(description).encode()
    digest = hashlib.sha256(text + contents).digest()
    return HEADER.pack(b"\x89JIFFY\r\n", version, len(text), len(contents), digest) + text + contents


def places(value):
    """Each list or dict in a description, with each of its keys."""
    for key in list(value) if type(value) is dict else range(len(value)) if type(value) is list else ():
        yield value, key
        yield from places(value[key])


def steps_of(description):
    programs = [holder[key] for holder, key in places(description) if key == "program" and type(holder[key]) is list]
    return [step for program in programs for step in program[2]]


def test_the_sample_of_format_1_opens_and_has_every_operation():
    newer = {"philox2x32", "philox4x32", "threefry4x32", "platform_index"}  # Other tests export these.
    assert {step[0] for step in steps_of(opened(SAMPLE)[0])} == set(OPERATIONS) - newer
    loaded, (x, i) = export.deserialize(SAMPLE), export_sample.arguments(5)
    with jax.disable_jit():
        found, wanted = loaded.call(x, i=i), export_sample.sample(jnp.asarray(x), i=jnp.asarray(i))
        assert_allclose(jax.grad(lambda x: loaded.call(x, i=i)["loss"])(x), np.cos(x), rtol=1e-5)
    assert jax.tree.structure(found) == jax.tree.structure(wanted)
    for a, b in zip(jax.tree.leaves(found), jax.tree.leaves(wanted)):
        assert (a.shape, a.dtype) == (b.shape, b.dtype)
        assert_allclose(np.asarray(a, complex), np.asarray(b, complex), rtol=1e-4, atol=1e-5)
    assert export.deserialize(loaded.serialize(1)).in_tree == loaded.in_tree


@pytest.mark.parametrize(
    ("blob", "message"),
    [
        (b"", "not an exported function"),
        (pickle.dumps(print), "not an exported function"),
        (b"\x30\0\0\0\0\0ML\xefR\x0dStableHLO_v1", "exported by JAX"),
        (SAMPLE[:20], "damaged: it is cut short"),
        (SAMPLE[:-1], "damaged: it should have"),
        (SAMPLE + b"\0", "damaged: it should have"),
        (SAMPLE[:-1] + b"?", "damaged: its checksum"),
        (sealed({}, b"", version=2), "format 2.*newer jiffy"),
        (HEADER.pack(SAMPLE[:8], 1, 2**40, 0, b""), "too large"),
        (sealed({"sizes": [["variable", "n"]] * 20000, "arrays": [], "functions": [0]}, b""), "too large"),
        (sealed(b"[" * 100_000, b""), "damaged"),
        (sealed(b"\xff", b""), "damaged"),
        (
            sealed({"sizes": [], "arrays": [{"type": [{"dtype": "int8"}, [2**45], False]}], "functions": [0]}, b""),
            "cut short",
        ),
        (
            sealed(
                {
                    "sizes": [["mul", 9, 9]] + [["mul", *[{"size": n}] * 2] for n in range(99)],
                    "arrays": [],
                    "functions": [0],
                },
                b"",
            ),
            "damaged",
        ),
    ],
    ids=lambda value: value if type(value) is str else "",
)
def test_a_refusal_says_why(blob, message):
    with pytest.raises(ValueError, match=message):
        export.deserialize(blob)


def edited(function, operation, change, *args):
    description, contents = opened(export.export(jax.jit(function))(*args).serialize())
    change(next(step for step in steps_of(description) if step[0] == operation))
    return export.deserialize(sealed(description, contents))


@pytest.mark.parametrize(
    ("function", "operation", "parameters"),
    [
        (lambda x: x[1:], "slice", {"start_indices": [2, 0], "limit_indices": [4, 4]}),
        (lambda x: lax.cumsum(x), "cumsum", {"axis": 2}),
        (lambda x: lax.sort(x), "sort", {"keys": 0}),
        (lambda x: lax.conv_general_dilated_patches(x[None], (2,), (1,), "VALID"), "windows", {"dilation": [1, 1, -1]}),
        (lambda x: lax.scan(lambda c, row: (c + row, None), x[0], x)[0], "scan", {"length": 4}),
        (lambda x: jnp.linalg.svdvals(x), "svd", {"driver": "laswp"}),
        (lambda x: x[jnp.array([0, 1])], "gather", {"mode": "promise_in_bounds"}),
    ],
)
def test_parameters_that_would_leave_an_array_are_refused(function, operation, parameters):
    with pytest.raises(ValueError, match="damaged"):
        edited(function, operation, lambda step: step[2].update(parameters), jnp.ones((3, 4)))


def test_indices_are_never_trusted():
    x, far = jnp.arange(3.0), jnp.array([2**30, -(2**30), 1, 1])
    promised = {"mode": "promise_in_bounds", "unique_indices": True, "indices_are_sorted": True}
    function = jax.jit(lambda x, i: (x.at[i].get(**promised), x.at[i].add(1, **promised)))
    read, added = export.deserialize(export.export(function)(x, far).serialize()).call(x, far)
    assert (read.tolist(), added.tolist()) == ([2, 0, 1, 1], [0, 3, 2])

    def unclamped(step):
        step[1][0] = 0

    loaded = edited(lambda i, x: lax.switch(i, [jnp.sin, jnp.negative], x), "switch", unclamped, 0, x)
    with jax.disable_jit():
        assert loaded.call(far[0], x).tolist() == [0, -1, -2]


def test_changed_bytes_are_refused():
    rng = random.Random(0)
    for _ in range(300):
        blob = bytearray(SAMPLE)
        blob[rng.randrange(rng.choice([HEADER.size, len(blob)]))] ^= 1 << rng.randrange(8)
        with pytest.raises(ValueError, match="exported function"):
            export.deserialize(blob)


def is_small(jaxpr):
    """A sound file may still ask for any amount of memory."""
    sizes = [size for eqn in jaxpr.eqns for var in eqn.outvars for size in (var.aval.size, *var.aval.shape)]
    return max(sizes, default=0) < 10**5 and all(is_small(p) for eqn in jaxpr.eqns for p in subprograms(eqn.params))


def mutate(description, rng):
    """Give the step that was changed, if the change is within one."""
    steps = [step for step in steps_of(description) if step[0] != "reduce_sum" or rng.random() < 0.2]
    step = rng.choice(steps) if rng.random() < 0.8 else None
    if step and step[2] and rng.random() < 0.7:
        holder, key = rng.choice(list(places(step[2])))
    else:
        holder, key = rng.choice(list(places(step or description)))
    old, way = holder[key], rng.random()
    if type(old) is int and way < 0.6:
        holder[key] = old + rng.choice([-2, -1, 1, 2])
    elif type(old) is str and old in OPERATIONS:
        holder[key] = rng.choice(list(OPERATIONS))
    elif way > 0.9:
        del holder[key]
    else:
        holder[key] = rng.choice(ODD_VALUES)
    return step


@pytest.mark.parametrize("part", export_sample.PARTS, ids=lambda part: part.__name__)
def test_a_changed_file_with_a_good_checksum_is_refused_or_sound(part):
    """The tests compile with JAX_ENABLE_CHECKS, which proves each index in range."""
    rng, args, refused = random.Random(part.__name__), export_sample.arguments(3), 0

    def totals(*args):  # A change of shape then leaves the results' types as they are.
        return [y.real.astype("f").sum() for y in jax.tree.leaves(part(*args))]

    blobs = [export.export(jax.jit(totals))(*given).serialize() for given in (args, export_sample.specs())]
    tried, compiles = 0, 0
    while tried < ROUNDS or not compiles:
        tried += 1
        description, contents = opened(blobs[tried % 2])
        step = mutate(description, rng)
        try:
            loaded = export.deserialize(sealed(description, contents))
        except ValueError as error:
            assert "exported function" in str(error)
            refused += 1
            continue
        try:
            traced = jax.jit(loaded.call).trace(*args)
        except (TypeError, ValueError, ArithmeticError, MemoryError):  # It does not hold for these sizes.
            continue
        if step and compiles < ROUNDS // 15 and is_small(traced.jaxpr.jaxpr):
            compiles += 1
            compiled = traced.lower().compile()
            if part is not export_sample.control:  # Its loop may now be endless.
                compiled(*args)
    assert refused > tried // 4
