"""Five steps of variational Monte Carlo with stochastic reconfiguration, on a transverse-field Ising ring."""

import netket as nk


def prepare():
    spins = nk.hilbert.Spin(0.5, N=10)
    hamiltonian = nk.operator.IsingJax(spins, nk.graph.Chain(10), h=1.0)
    sampler = nk.sampler.MetropolisLocal(spins, n_chains=16)
    state = nk.vqs.MCState(sampler, nk.models.RBM(alpha=1), n_samples=512, seed=0, sampler_seed=1)
    reconfiguration = nk.optimizer.SR(solver=nk.optimizer.solver.cholesky, diag_shift=0.05)
    driver = nk.driver.VMC(hamiltonian, nk.optimizer.Sgd(0.05), variational_state=state, preconditioner=reconfiguration)

    def work():
        driver.run(5, show_progress=False)
        return {"energy": state.expect(hamiltonian).mean, "parameters": state.parameters, "samples": state.samples}

    return work
