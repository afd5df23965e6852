"""One real job for each of ten scientific libraries. All pass on JAX 0.10.2, whose numbers are in RECORDED.

Each needs its library's environment: python tools/survey FOLDER tests
"""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose


@pytest.fixture(autouse=True)
def default_settings():
    """Some libraries change global settings when they are imported."""
    jax.config.update("jax_enable_x64", False)
    yield
    jax.config.update("jax_enable_x64", False)
    jax.config.update("jax_default_matmul_precision", None)


def double_precision():
    jax.config.update("jax_enable_x64", True)


def same(name, *values, rtol=1e-4):
    numbers = [float(x) for value in values for x in np.ravel(value)]
    assert_allclose(numbers, RECORDED[name], rtol=rtol, atol=rtol * 1e-3 * np.abs(RECORDED[name]).max())


def norm(tree):
    return np.sqrt(sum(np.sum(np.abs(np.asarray(leaf, complex)) ** 2) for leaf in jax.tree.leaves(tree)))


# Physics and engineering


def test_jax_md():
    """A Lennard-Jones crystal of 500 atoms with neighbour lists conserves its energy."""
    double_precision()
    from jax_md import energy, quantity, simulate, space

    cells, a = 5, 1.6
    basis = np.array([[0, 0, 0], [0.5, 0.5, 0], [0.5, 0, 0.5], [0, 0.5, 0.5]])
    corners = np.indices((cells,) * 3).reshape(3, -1).T
    R = jnp.asarray((corners[:, None] + basis).reshape(-1, 3) * a + 0.1)
    displacement, shift = space.periodic(cells * a)
    neighbours, potential = energy.lennard_jones_neighbor_list(
        displacement, cells * a, r_onset=1.8, r_cutoff=2.2, dr_threshold=0.3
    )
    nbrs = neighbours.allocate(R, extra_capacity=10)
    init, step = simulate.nve(potential, shift, 2e-3)
    state = init(jax.random.PRNGKey(0), R, kT=0.3, neighbor=nbrs)

    def total(state, nbrs):
        return potential(state.position, neighbor=nbrs) + quantity.kinetic_energy(momentum=state.momentum)

    @jax.jit
    def run(state, nbrs):
        def body(_, carry):
            state, nbrs = carry
            nbrs = nbrs.update(state.position)
            return step(state, neighbor=nbrs), nbrs

        return jax.lax.fori_loop(0, 100, body, (state, nbrs))

    end, end_nbrs = run(state, nbrs)
    assert not end_nbrs.did_buffer_overflow
    assert_allclose(total(end, end_nbrs), total(state, nbrs), rtol=1e-4)
    same("jax_md", total(end, end_nbrs), end.position[7], rtol=1e-6)


ARM_AND_BALL = """
<mujoco><option timestep="0.004" iterations="4" ls_iterations="6"/><worldbody>
  <geom type="plane" size="5 5 .1"/>
  <body pos="0 0 .15"><freejoint/><geom type="sphere" size=".1"/></body>
  <body pos="1 0 1.5"><joint name="a" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 .4 0 0" size=".04"/>
    <body pos=".4 0 0"><joint name="b" axis="0 1 0"/><geom type="capsule" fromto="0 0 0 .4 0 0" size=".04"/></body>
  </body></worldbody><actuator><motor joint="a"/><motor joint="b"/></actuator></mujoco>"""


def test_mujoco_mjx():
    """64 worlds with a bouncing ball and a driven arm follow MuJoCo's own C engine."""
    import mujoco
    from mujoco import mjx

    model = mujoco.MjModel.from_xml_string(ARM_AND_BALL)
    m, d = mjx.put_model(model), mjx.make_data(model)

    def rollout(ctrl):
        return jax.lax.scan(lambda d, _: (mjx.step(m, d), None), d.replace(ctrl=ctrl), length=50)[0].qpos

    controls = jnp.linspace(-1, 1, 128).reshape(64, 2)
    qpos = jax.jit(jax.vmap(rollout))(controls)
    data = mujoco.MjData(model)
    data.ctrl[:] = controls[5]
    mujoco.mj_step(model, data, 50)
    assert_allclose(qpos[5], data.qpos, atol=2e-3)


def test_exponax():
    """Spectral Kuramoto-Sivashinsky for 16 initial states, and the gradient through the solver."""
    import exponax as ex

    stepper = ex.stepper.KuramotoSivashinskyConservative(1, 60.0, 256, 0.1)
    initial = ex.ic.RandomTruncatedFourierSeries(1, cutoff=5, max_one=True)
    u0 = jax.vmap(lambda key: initial(256, key=key))(jax.random.split(jax.random.key(0), 16))

    def energy(u0):
        return (jax.vmap(ex.repeat(stepper, 100))(u0) ** 2).mean()

    value, grad = jax.jit(jax.value_and_grad(energy))(u0)
    same("exponax", value, norm(grad), rtol=1e-3)


def test_jaxley():
    """A Hodgkin-Huxley cell with five branches spikes, and its voltage has a gradient by a conductance."""
    double_precision()
    import jaxley as jx
    from jaxley.channels import HH

    cell = jx.Cell(jx.Branch(jx.Compartment(), ncomp=4), parents=[-1, 0, 0, 1, 1])
    cell.insert(HH())
    cell.branch(0).loc(0.0).stimulate(jx.step_current(1.0, 5.0, 0.2, 0.025, 10.0), verbose=False)
    cell.branch(4).loc(1.0).record(verbose=False)
    cell.make_trainable("HH_gNa", verbose=False)

    def mean_voltage(params):
        v = jx.integrate(cell, params=params, delta_t=0.025)
        return v.mean(), v.max()

    job = jax.jit(jax.value_and_grad(mean_voltage, has_aux=True))
    (mean, peak), grad = job(cell.get_parameters())
    assert peak > 0
    same("jaxley", mean, peak, grad[0]["HH_gNa"], rtol=1e-6)


# Quantum systems


def test_netket():
    """Variational Monte Carlo on a transverse-field Ising ring nears the exact ground state."""
    double_precision()
    import netket as nk

    graph = nk.graph.Chain(10)
    spins = nk.hilbert.Spin(0.5, N=10)
    H = nk.operator.IsingJax(spins, graph, h=1.0)
    sampler = nk.sampler.MetropolisLocal(spins, n_chains=16)
    state = nk.vqs.MCState(sampler, nk.models.RBM(alpha=1), n_samples=512, seed=0, sampler_seed=1)
    sr = nk.optimizer.SR(diag_shift=0.05)
    driver = nk.driver.VMC(H, nk.optimizer.Sgd(0.05), variational_state=state, preconditioner=sr)
    driver.run(60, show_progress=False)
    assert_allclose(state.expect(H).mean.real, -2 / np.sin(np.pi / 20), rtol=5e-3)


def test_dynamiqs():
    """A damped cavity loses photons exponentially, with the exact gradient by the damping rate."""
    import dynamiqs as dq

    dq.set_progress_meter(False)
    a, times = dq.destroy(24), jnp.linspace(0, 2, 11)

    def photons(kappa):
        result = dq.mesolve(a.dag() @ a, [jnp.sqrt(kappa) * a], dq.coherent(24, 2.0), times, exp_ops=[a.dag() @ a])
        return result.expects[0, -1].real

    n, slope = jax.jit(jax.value_and_grad(photons))(0.5)
    assert_allclose([n, slope], [4 * np.exp(-1), -8 * np.exp(-1)], rtol=1e-3)


def test_pennylane():
    """The energy and gradient of a ten-qubit variational circuit, against PennyLane's NumPy simulator."""
    double_precision()
    import pennylane as qml

    H = qml.dot([1.0] * 9 + [0.5] * 10, [qml.Z(i) @ qml.Z(i + 1) for i in range(9)] + [qml.X(i) for i in range(10)])

    @qml.qnode(qml.device("default.qubit", wires=10))
    def energy(weights):
        qml.StronglyEntanglingLayers(weights, wires=range(10))
        return qml.expval(H)

    weights = np.random.default_rng(0).normal(size=(2, 10, 3))
    value, grad = jax.jit(jax.value_and_grad(energy))(jnp.asarray(weights))
    assert_allclose(value, energy(weights), rtol=1e-9)
    assert_allclose(grad.sum(), (energy(weights + 1e-6) - energy(weights - 1e-6)) / 2e-6, rtol=1e-5)


# Statistics


def test_tfp():
    """TensorFlow Probability's NUTS, with step-size adaptation, recovers a correlated Gaussian."""
    from tensorflow_probability.substrates import jax as tfp

    covariance = jnp.array([[1.0, 0.6], [0.6, 2.0]])
    target = tfp.distributions.MultivariateNormalTriL(jnp.array([1.0, -1.0]), jnp.linalg.cholesky(covariance))

    @jax.jit
    def sample(key):
        kernel = tfp.mcmc.DualAveragingStepSizeAdaptation(tfp.mcmc.NoUTurnSampler(target.log_prob, 0.3), 150)
        return tfp.mcmc.sample_chain(
            500, jnp.zeros((8, 2)), kernel=kernel, num_burnin_steps=200, trace_fn=None, seed=key
        )

    draws = np.asarray(sample(jax.random.PRNGKey(0))).reshape(-1, 2)
    assert_allclose(draws.mean(0), [1, -1], atol=0.15)
    assert_allclose(np.cov(draws.T), covariance, atol=0.25)
    same("tfp", tfp.distributions.Gamma(2.0, 3.0).sample(3, seed=jax.random.PRNGKey(1)))


def test_gpjax():
    """Fit a Gaussian process's hyperparameters to 300 points, and predict."""
    double_precision()
    import gpjax as gpx
    import optax

    x = jnp.linspace(-3, 3, 300)[:, None]
    data = gpx.Dataset(x, jnp.sin(2 * x) + 0.1 * jax.random.normal(jax.random.key(0), x.shape))
    prior = gpx.gps.Prior(mean_function=gpx.mean_functions.Zero(), kernel=gpx.kernels.RBF())
    posterior = prior * gpx.likelihoods.Gaussian()

    def objective(posterior, data):
        return -gpx.objectives.conjugate_mll(posterior, data)

    fitted, history = gpx.fit(
        model=posterior, objective=objective, train_data=data, optim=optax.adam(0.1), num_iters=40, verbose=False
    )
    assert_allclose(fitted.predict(x[::30], data).mean, np.sin(2 * x[::30, 0]), atol=0.12)
    same("gpjax", history[0], history[-1], rtol=1e-6)


def test_pymc():
    """A PyMC regression, compiled to JAX by PyTensor and sampled by numpyro's NUTS."""
    double_precision()
    import pymc as pm

    rng = np.random.default_rng(0)
    X = rng.normal(size=(500, 3))
    y = X @ [1.0, -2.0, 0.5] + 0.3 * rng.normal(size=500)
    with pm.Model():
        pm.Normal("y", X @ pm.Normal("beta", 0, 10, shape=3), pm.HalfNormal("sigma", 1), observed=y)
        trace = pm.sample(500, tune=500, chains=1, nuts_sampler="numpyro", random_seed=0, progressbar=False)
    assert_allclose(trace.posterior["beta"].values.mean((0, 1)), np.linalg.lstsq(X, y)[0], atol=0.005)


RECORDED = {
    "jax_md": [-3398.93555037, 0.0766192473004, 0.915475684827, 2.46767738546],
    "exponax": [0.907826900482, 0.0640037668481],
    "jaxley": [-55.0058590302, 36.1507788398, 33.4573863312],
    "tfp": [0.543835997581, 0.722853899002, 0.656805098057],
    "gpjax": [292.952185255, -213.086249004],
}
