"""Second names of functions at the top level."""

from jiffy._engine.api.derivatives.jacobians import jacrev
from jiffy._engine.api.derivatives.remat import checkpoint
from jiffy._engine.topology.devices import process_count, process_index, process_indices
from jiffy._recipes import pickled_as_call

jacobian, remat = pickled_as_call(jacrev), pickled_as_call(checkpoint)
host_count, host_id, host_ids = process_count, process_index, process_indices
