from jiffy._engine.core.tracing import Zero
from jiffy._engine.primitives.basic.elementwise import (
    add_any as add_any_p,
    add_any as add_jaxvals,
    add_any as add_jaxvals_p,
    stop_gradient as stop_gradient_p,
)
from jiffy._engine.primitives.basic.families import instantiate, zeros as zeros_like_aval
