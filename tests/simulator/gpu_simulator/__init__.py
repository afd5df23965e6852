"""Importing this makes the platform "gpu" simulated cards, by the interface that any back end plugs in through.

There is one, or as many as JIFFY_TEST_CARDS says.
"""

from jiffy._engine.backends.cuda.backend import open_cards
from jiffy._engine.runtime.placing.backends import register_backend


def _open():
    from gpu_simulator.card import Simulator

    return open_cards(Simulator)


register_backend("gpu", _open)
