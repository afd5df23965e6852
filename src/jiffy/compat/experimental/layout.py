"""`jax.experimental.layout`: every array is stored in row-major order, so that is the one layout there is."""

from jiffy._engine.topology.sharding import Format, Layout
