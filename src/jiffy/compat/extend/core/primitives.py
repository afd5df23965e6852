"""`jax.extend.core.primitives`: each built-in primitive `name`, as `name_p`."""

from jiffy import lax
from jiffy._engine.api.compiling import jit
from jiffy._engine.api.custom import custom_derivatives
from jiffy._engine.api.derivatives import remat
from jiffy._engine.core.tracing import Primitive, builtin_primitives
from jiffy._engine.primitives.basic.threefry import threefry2x32 as threefry2x32_p
from jiffy.compat.custom_derivatives import custom_vjp_call_p
from jiffy.random._primitives import random_bits_p, random_gamma_p, random_seed_p, random_split_p

# Programs that jiffy traces never hold these, but libraries key their own tables by them.
call_p = Primitive("call")
closed_call_p = Primitive("closed_call")

add_jaxvals_p, remat_p = builtin_primitives["add_any"], builtin_primitives["checkpoint"]


def __getattr__(name: str) -> Primitive:
    found = None
    if name.endswith("_p"):
        found = builtin_primitives.get(name[:-2]) or getattr(lax, name, None) or getattr(lax.linalg, name, None)
    if found is None:
        raise AttributeError(f"There is no primitive called {name!r}.")
    return found
