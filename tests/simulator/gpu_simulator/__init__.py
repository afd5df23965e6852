"""Importing this makes the platform "gpu" a simulated card, by the interface that any back end plugs in through."""

from jiffy._engine.backends.cuda.backend import CudaBackend
from jiffy._engine.runtime.placing.backends import register_backend


def _open():
    from gpu_simulator.card import Simulator

    return CudaBackend(Simulator())


register_backend("gpu", _open)
