"""`scipy.spatial.transform`, against SciPy and JAX."""

import inspect
import itertools
import pickle

import jax.scipy.spatial.transform as theirs
import numpy as np
import pytest
import scipy.spatial.transform as truth
from numpy.testing import assert_allclose

import jiffy
from jiffy.scipy.spatial.transform import Rotation, Slerp
from jiffy.test_util import check_grads

rng = np.random.default_rng(0)
AXES = rng.normal(size=(9, 3))
# Both sides of each series' threshold, and turns near and past a half.
ROTVECS = AXES / np.linalg.norm(AXES, axis=1)[:, None] * np.c_[[0, 1e-9, 0.28, 0.29, 0.99, 1.01, 3.1, 3.2, 9]]
QUATS = rng.normal(size=(9, 4))
SEQUENCES = ["".join(s) for s in itertools.product("xyz", repeat=3) if s[0] != s[1] != s[2]]
SEQUENCES += [seq.upper() for seq in SEQUENCES]

CALLS = {
    "quaternions": lambda R, v, q: [R.from_quat(q).as_quat(), R.from_quat(q).as_quat(True, scalar_first=True)],
    "rotation vectors": lambda R, v, q: [R.from_rotvec(v).as_quat(), R.from_rotvec(v).as_rotvec()],
    "degrees": lambda R, v, q: R.from_rotvec(v * 50, degrees=True).as_rotvec(degrees=True) / 50,
    "matrices": lambda R, v, q: [m := R.from_quat(q).as_matrix(), R.from_matrix(m).as_quat()],
    "Rodrigues": lambda R, v, q: [R.from_mrp(v).as_quat(), R.from_quat(q).as_mrp()],
    "Euler": lambda R, v, q: [R.from_euler("ZX", v[..., :2]).as_quat(), R.from_quat(q).as_euler("xzy", True) / 50],
    "products": lambda R, v, q: (R.from_quat(q).inv() * R.from_rotvec(v)).as_quat(),
    "vectors": lambda R, v, q: [R.from_quat(q).apply(v), R.from_quat(q).apply(v, inverse=True)],
    "magnitude": lambda R, v, q: R.from_quat(q).magnitude(),
}


@pytest.fixture(autouse=True)
def double_precision():
    with jiffy.enable_x64(True):
        yield


def assert_same(got, want, tolerance=1e-13):
    for a, b in zip(jiffy.tree.leaves(got), jiffy.tree.leaves(want), strict=True):
        assert a.shape == np.shape(b)
        assert_allclose(a, b, tolerance, tolerance, equal_nan=False)


@pytest.mark.parametrize("call", CALLS.values(), ids=CALLS)
def test_values_and_derivatives(call):
    def ours(v, q):
        return call(Rotation, v, q)

    want = call(truth.Rotation, ROTVECS, QUATS)
    with jiffy.numpy_rank_promotion("raise"):
        assert_same([ours(ROTVECS, QUATS), jiffy.jit(jiffy.vmap(ours))(ROTVECS, QUATS)], [want, want])
    single = ours(np.float32(ROTVECS), np.float32(QUATS))
    assert {leaf.dtype.name for leaf in jiffy.tree.leaves(single)} == {"float32"}
    assert_same(single, want, 2e-6)
    check_grads(ours, (ROTVECS, QUATS), 2, modes=["rev"], eps=1e-6)


def test_quaternions_have_jaxs_signs():
    v, q = np.float32(ROTVECS), np.float32(QUATS)
    for name in ("matrices", "Rodrigues", "products"):
        assert_same(CALLS[name](Rotation, v, q), CALLS[name](theirs.Rotation, v, q), 2e-6)


@pytest.mark.filterwarnings("ignore:Gimbal lock")
@pytest.mark.parametrize("seq", SEQUENCES)
def test_euler_angles_in_and_out_of_gimbal_lock(seq):
    locks = (0, np.pi) if seq[0] == seq[2] else (-np.pi / 2, np.pi / 2)
    angles = np.array([[0.3, 1.1, -2], [-3, -0.4, 2.9], *([0.5, lock, -1.2] for lock in locks)])
    want = truth.Rotation.from_euler(seq, angles)
    assert_same(Rotation.from_euler(seq, angles).as_quat(), want.as_quat())
    assert_same(Rotation.from_euler(seq, angles).as_euler(seq), want.as_euler(seq))
    assert_same(Rotation.from_euler(seq, np.float32(angles)).as_euler(seq), want.as_euler(seq), 2e-6)


@pytest.mark.parametrize("size", [0, 1e-30, 1e-4])
def test_derivatives_at_the_identity(size):
    v, identity = np.float32([size, 0, 0]), np.eye(3)
    assert_same(jiffy.jacrev(lambda v: Rotation.from_rotvec(v).as_rotvec())(v), identity, 1e-6)
    assert_same(jiffy.hessian(lambda v: Rotation.from_rotvec(v).as_rotvec() @ v)(v), 2 * identity, 1e-6)
    assert_same(jiffy.jacrev(lambda v: Rotation.from_euler("xyz", v).as_euler("xyz"))(v), identity, 1e-6)
    assert_same(jiffy.grad(lambda v: Rotation.from_rotvec(v).magnitude())(v), identity[0] * (size > 0), 1e-6)
    assert np.isfinite(jiffy.jacrev(lambda v: Rotation.from_rotvec(v).as_euler("zxz"))(v)).all()


def test_mean_and_its_derivative_where_the_rotations_agree():
    weights = rng.uniform(size=9)
    assert_same(Rotation.from_quat(QUATS).mean(weights).quat, truth.Rotation(QUATS).mean(weights).as_quat(True))
    check_grads(lambda q, w: Rotation.from_quat(q).mean(w).quat, (QUATS, weights), 2, eps=1e-6)
    slope = jiffy.jacrev(lambda v: Rotation.from_rotvec(v).mean().as_rotvec())(np.zeros((2, 3)))
    assert_same(slope, np.stack([np.eye(3) / 2] * 2, axis=1))


def test_slerp():
    knots, times = np.cumsum(rng.uniform(0.5, 1, 9)), np.linspace(1, 4, 7)
    times = np.r_[times, knots[[0, 3, -1]]]
    path, want = Slerp.init(knots, Rotation.from_quat(QUATS)), truth.Slerp(knots, truth.Rotation(QUATS))(times)
    assert_same([path(times), jiffy.jit(jiffy.vmap(Slerp.__call__, (None, 0)))(path, times)], [want.as_quat()] * 2)
    still = np.ones((2, 3))
    check_grads(lambda v, t: Slerp.init([0, 1], Rotation.from_rotvec(v))(t).quat, (still, 0.3), 1, eps=1e-6)


def test_arrays_of_rotations():
    many = Rotation.from_quat(QUATS.tolist())
    assert len(many) == 9 and many[0].single and len(Rotation.concatenate([many[0], many[2:5]])) == 4
    assert_same(many[0].apply(AXES), truth.Rotation(QUATS[0]).apply(AXES))
    assert_same(Rotation.identity(9) * many * Rotation.identity(), many)
    assert_same(Rotation.from_quat(many.as_quat(scalar_first=True), scalar_first=True), many)
    assert_same(Rotation(many.quat.reshape(3, 3, 4))[..., 1], many[1::3])
    assert_same([pickle.loads(pickle.dumps(each)) for each in (many, many[0])], [many, many[0]])
    assert_same(Rotation.from_quat([0, -1, 0, 0]).as_quat(canonical=True), np.array([0, 1, 0, 0]))
    assert Rotation.from_rotvec(np.zeros((0, 3))).as_euler("xyz").shape == (0, 3)
    assert abs(Rotation.random(jiffy.random.key(0), 4000).as_matrix().mean(0)).max() < 0.04


@pytest.mark.parametrize("ours", [Rotation, Slerp])
def test_methods_have_jaxs_parameters(ours):
    reference = getattr(theirs, ours.__name__)
    assert ours._fields == reference._fields
    for name, method in inspect.getmembers(reference, lambda m: inspect.ismethod(m) or inspect.isfunction(m)):
        want = list(inspect.signature(method).parameters)
        assert list(inspect.signature(getattr(ours, name)).parameters)[: len(want)] == want


@pytest.mark.parametrize(
    "call, message",
    [
        (lambda: Rotation.from_quat(AXES), r"end with \(4,\)"),
        (lambda: Rotation.from_matrix(AXES[0]), r"end with \(3, 3\)"),
        (lambda: Rotation.from_euler("xYz", AXES), "all from"),
        (lambda: Rotation.identity().as_euler("xxy"), "twice in a row"),
        (lambda: Rotation.identity(2).mean(np.ones(3)), "a weight for each"),
        (lambda: Rotation.identity()[0], "single rotation"),
        (lambda: Rotation.identity() * 2, "only rotations"),
        (lambda: Slerp.init([0, 1, 2], Rotation.identity(2)), "a rotation for each"),
    ],
)
def test_bad_input(call, message):
    with pytest.raises((TypeError, ValueError), match=message):
        call()
