"""The incomplete gamma functions at shapes for which SciPy's series stops too soon."""

import mpmath
import numpy as np
import pytest

import jiffy


@pytest.mark.parametrize("a", [9e4, 2e5, 1e6, 1e8])
@pytest.mark.parametrize("wrap", [lambda f: f, jiffy.jit], ids=["eager", "compiled"])
def test_the_far_lower_tail_keeps_its_digits(a, wrap):
    x = a - 5 * a**0.5
    with mpmath.workdps(30):
        kernel = mpmath.exp(a * mpmath.log(x) - x - mpmath.loggamma(a + 1))
        tail = float(kernel * mpmath.hyp1f1(1, a + 1, x, maxterms=10**6))
    with jiffy.enable_x64():
        shapes = np.array([1.0, a])
        np.testing.assert_allclose(wrap(jiffy.lax.igamma)(shapes, x), [1, tail], rtol=1e-11)
        np.testing.assert_allclose(wrap(jiffy.lax.igammac)(shapes, x), [0, 1 - tail], rtol=1e-14)
