import numpy as np
import pytest

import jiffy
import jiffy.numpy as jnp
from jiffy.test_util import check_grads


def test_right_derivatives_pass_with_pytrees_integers_and_complex_numbers():
    def f(params, count, z):
        return {"y": jnp.sin(params["w"]) * count, "n": count + 1, "z": z * jnp.conj(z) * z}

    with jiffy.enable_x64():
        check_grads(f, ({"w": np.arange(3.0)}, 2, 0.5 + 1j), order=2)


@pytest.mark.parametrize("mode", ["fwd", "rev"])
def test_a_wrong_second_derivative_is_found_at_order_two(mode):
    cube = jiffy.custom_jvp(lambda x: x**3)
    cube.defjvps(lambda dx, _, x: 3 * x * jiffy.lax.stop_gradient(x) * dx)
    with jiffy.enable_x64():
        check_grads(cube, (1.5,), 1, [mode])
        with pytest.raises(AssertionError, match=" of "):
            check_grads(cube, (1.5,), 2, [mode])
