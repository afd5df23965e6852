"""True values and derivatives from mpmath, and the comparisons that the tests of functions share."""

import os

import mpmath as mp
import numpy as np

import jiffy

SWEEP = os.environ.get("JIFFY_TEST_SWEEP") == "1"


def precision_for(dtype):
    return jiffy.enable_x64(np.finfo(dtype).bits == 64)


def exact(function, *columns):
    """The function at each row of the columns, rounded to double precision."""
    with mp.workdps(50):
        values = [function(*map(mp.mpmathify, row)) for row in zip(*(np.asarray(c).tolist() for c in columns))]
        return np.array([complex(v) if isinstance(v, mp.mpc) else float(v) for v in values])


def exact_derivative(function, positions, *columns):
    """The derivative by each of these arguments in turn, from central differences with digits to spare."""

    def differenced(*row, left=tuple(positions)):
        if not left:
            return function(*row)
        n = left[0]
        step = mp.mpf(10) ** -15 * (min(abs(row[n]), 1) or 1)
        with mp.workdps(75):
            ends = [differenced(*row[:n], row[n] + h, *row[n + 1 :], left=left[1:]) for h in (step, -step)]
            return (ends[0] - ends[1]) / (2 * step)

    return exact(differenced, *columns)


def elementwise_derivative(function, positions, reverse):
    """The same derivative of a jiffy function, in one mode or the other."""
    for n in positions:

        def function(*args, inner=function, n=n):
            def moved(x):
                return inner(*args[:n], x, *args[n + 1 :])

            if reverse:
                return jiffy.grad(lambda x: moved(x).sum())(args[n])
            return jiffy.jvp(moved, (args[n],), (np.ones(args[n].shape, args[n].dtype),))[1]

    return function


def assert_close(got, want, columns, rtol, atol=0.0):
    """Equal infinities and NaNs, and otherwise a small relative error. Subnormals count as zero."""
    got = np.asarray(got)
    assert got.shape == want.shape
    with np.errstate(all="ignore"):
        rounded = want.astype(got.dtype)
        allowed = rtol * abs(want) + atol + 2 * np.finfo(got.dtype).tiny
        close = np.isfinite(rounded) & (abs(got - want) <= allowed)
    wrong = np.flatnonzero(~(close | (got == rounded) | np.isnan(got) & np.isnan(want)))
    report = [f"{[c[n].item() for c in columns]}: {got[n]}, not {want[n]}" for n in wrong[:6]]
    assert not report, f"{len(wrong)} of {len(got)} are wrong:\n" + "\n".join(report)
