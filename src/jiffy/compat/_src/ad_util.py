from jiffy._engine.core.tracing import Zero
from jiffy._engine.primitives.basic.elementwise import stop_gradient as stop_gradient_p
from jiffy._engine.primitives.basic.families import instantiate, zeros as zeros_like_aval
