"""One row for each special function: its definition in mpmath, and the arguments to try."""

import itertools
from functools import partial
from typing import Any, NamedTuple

import mpmath as mp
import numpy as np
import scipy.special
from exact_maths import SWEEP

from jiffy import lax
from jiffy.scipy import special


class Row(NamedTuple):
    """`points` are argument tuples for the value and `slopes` for the derivatives by the arguments in `by`.

    `rtol` is for float64. `atol` is in units of the dtype's eps, for functions with zeros among the points.
    """

    name: str
    truth: Any
    points: list
    slopes: list
    by: tuple = (0,)
    rtol: float = 2e-14
    atol: float = 0
    function: Any = None
    single_rtol: float = 1e-6
    scipy_rtol: float = 0  # Where SciPy, and so eager mode, has fewer digits in float64.

    def ours(self):
        return self.function or getattr(special, self.name)


def grid(*axes):
    return list(itertools.product(*axes))


def each(*values):
    return grid(values)


def mirrored(*values):
    return each(*values, *(-value for value in values))


SCALES = (1e-30, 1e-8, 0.01, 0.09, 0.3, 0.9, 1.1, 1.9, 3.7, 4.2, 9.5, 10.5, 25.0)
HUGE = (77.7, 1e3, 1e8, 1e30)


def lower_gamma(a, x):
    return 1 - upper_gamma(a, x) if x > a + 1 else x**a * mp.exp(-x) / mp.gamma(a + 1) * kummer(1, a + 1, x)


def upper_gamma(a, x):
    return mp.gammainc(a, x, mp.inf, regularized=True) if x > a + 1 else 1 - lower_gamma(a, x)


def kummer(a, b, x):
    return mp.hyp1f1(a, b, x, maxterms=10**6, zeroprec=500)


def lower_gamma_by_a(a, x):
    step = a * mp.mpf(10) ** -22
    with mp.extradps(30):
        tail = (lambda a: -upper_gamma(a, x)) if x > a else (lambda a: lower_gamma(a, x))
        return (tail(a + step) - tail(a - step)) / (2 * step)


def incomplete_beta(a, b, x):
    if x > (a + 1) / (a + b + 2):
        return 1 - incomplete_beta(b, a, 1 - x)
    return x**a * (1 - x) ** b / (a * mp.beta(a, b)) * mp.hyp2f1(a + b, 1, a + 1, x, maxterms=10**6)


def normal_quantile(p):
    with mp.extradps(int(-mp.log10(p))):
        return mp.sqrt(2) * mp.erfinv(2 * p - 1)


def owens_t(h, a):
    with mp.workdps(max(25, mp.mp.dps * 2 // 3)):
        ends = mp.linspace(0, mp.atan(a), 5)
        integral = mp.quad(lambda u: mp.exp(-((h * mp.tan(u)) ** 2) / 2), ends, method="gauss-legendre")
        return integral * mp.exp(-h * h / 2) / (2 * mp.pi)


def erfcx(x):
    return mp.erfc(x) * mp.exp(x * x) if mp.re(x) < 1e6 else (1 - 1 / (2 * x * x)) / (x * mp.sqrt(mp.pi))


def scaled_bessel(order):
    return lambda x: mp.besseli(order, x) * mp.exp(-abs(x))


def power_transform(logarithm, power):
    return mp.expm1(logarithm * power) / power if power else logarithm


def log_gamma(x):
    return mp.log(abs(mp.gamma(x)))


def inverse(function, guess):
    """The inverse in the last argument, by polishing SciPy's answer. Both axes are logarithmic, so tails converge."""

    def solved(*row):
        start = mp.log(guess(*map(float, row)))
        ends = (start, start * (1 + mp.mpf(10) ** -12))
        return mp.exp(mp.findroot(lambda u: mp.log(function(*row[:-1], mp.exp(u)) / row[-1]), ends, verify=False))

    return solved


def normal_quantile_of_log(y):
    start = mp.mpf(scipy.special.ndtri_exp(float(y)))
    with mp.extradps(40):
        return mp.findroot(lambda x: mp.log(mp.ncdf(x)) / y - 1, (start, start * (1 + mp.mpf(10) ** -12)), verify=False)


def bessel_rows(name, truth, reals, **options):
    """Higher orders are built on order 0, and the complex Y and K on J and I, so only the sweep takes those alone."""
    cases = (-7, reals[1:], each(9)), (3, BESSEL_PLANE, BESSEL_PLANE[3:4]), (0, reals, each(0.3, 4))
    for n, points, slopes in cases if SWEEP else cases[: 1 + (name in ("yn", "kn"))]:
        function = partial(getattr(special, name), n)
        yield Row(name, partial(truth, n), points, slopes, rtol=1e-13, function=function, **options)


BESSEL_REALS = each(1e-30, 0.01, 0.9, 1.99, 2.01, 9.5, 29, 31, 77.7)
BESSEL_PLANE = [(z,) for z in (0.1 + 0.2j, -1.5 + 0j, 2.1j, 3 - 4j, -9 + 2j, -0.5 - 20j, 1 + 40j, -35 - 1j)]
LEVELS = (1e-20, 0.01, 0.5, 0.75, 0.9999)
GAMMA_POINTS = [
    *grid([1e-8, 0.3, 1, 2.5, 7, 40], [1e-9, 0.2, 1.9, 2.1, 8, 45, 200]),
    *((a, a + k * a**0.5) for a in (300.5, 1.5e4, 3e4) for k in (-9, -0.2, 0, 1, 8)),
]
GAMMA_SLOPES = [(0.3, 0.2), (1, 3), (2, 0.5), (3, 9), (40, 38)]
PLANE = [(complex(x, y),) for x in (-12.3, -2.5, -0.4, 1e-3, 1.5, 11) for y in (-11, -0.7, 1e-4, 3)]
PAIRS = grid([1e-20, 0.3, 1, 1.0001, 7, 1e20], [1e-20, 0.3, 1.0002, 1e20])
BETA_POINTS = [*grid([1e-9, 0.5, 3, 12.5], [0.2, 9, 40, 1e9]), (-0.5, 2.2), (-2.5, -1.2), (-5, 2), (1e4, 2e4)]

ROWS = [
    Row(
        "gammaln",
        log_gamma,
        each(*SCALES, *HUGE, 1.00001, 1.99999, -1e-20, -0.4, -6.5, -99.2),
        each(0.3, 1, -1.5, 50),
        scipy_rtol=1e-11,
    ),
    Row(
        "digamma",
        mp.digamma,
        each(*SCALES, *HUGE, 1.46, -1e-20, -0.9999, -6.2, -99.2),
        each(0.3, 1, -1.4, 50),
        scipy_rtol=1e-12,
    ),
    Row("gamma", mp.gamma, each(*SCALES, 34.5, 171.2, -1e-20, -0.4, -6.5, -20.01, -160.3), each(0.3, 2, -1.5, 20)),
    Row("gamma", mp.gamma, PLANE, PLANE[5::6], rtol=1e-13),
    Row("loggamma", mp.loggamma, each(0.1, 2.5, 1e8), each(0.3)),
    Row("loggamma", mp.loggamma, PLANE, PLANE[5::6], rtol=1e-13),
    Row("gammasgn", lambda x: mp.sign(mp.gamma(x)), mirrored(0.5, 1.5, 2.5, 1000.5), each(-0.5, 2)),
    Row("factorial", mp.factorial, each(0, 1, 5, 0.5, 20, 33), each(0, 3)),
    Row(
        "multigammaln",
        lambda a: 1.5 * mp.log(mp.pi) + sum(mp.loggamma(a - k / 2) for k in range(3)),
        each(1.2, 5, 1e4),
        each(2),
        function=lambda a: special.multigammaln(a, 3),
    ),
    Row(
        "polygamma",
        lambda n, x: mp.psi(int(n), x),
        grid([0, 1, 2, 7], [1e-3, 0.7, 9.5, 1e4, -2.3]),
        [(1, 0.7), (2, 30)],
        by=(1,),
        function=lambda n, x: special.polygamma(n.astype(int), x),
    ),
    Row("zeta", mp.zeta, grid([1.001, 2, 3.5, 12], [1e-2, 1, 7.7, 300]) + [(3, -2.4)], [(2, 1), (3.5, 20)], (0, 1)),
    Row("zeta", mp.zeta, each(-20.5, -3, -0.5, -0.1, 0, 0.5, 1.01, 2, 80), each(-2, 0, 3), rtol=1e-13),
    Row("betaln", lambda a, b: mp.log(abs(mp.beta(a, b))), BETA_POINTS, [(1, 1), (2, 1e6), (30, 40)], (0, 1), atol=8),
    Row("beta", mp.beta, BETA_POINTS, [(1, 1), (2, 1e3), (-0.5, 2.2)], (0, 1), rtol=2e-13),
    Row("comb", mp.binomial, [(5, 2), (7, 0), (30, 15), (1e9, 2), (5.5, 1.2)], [(5, 2), (40, 3)], (0, 1)),
    Row(
        "poch",
        mp.rf,
        [*grid([1e-9, 2, 12.5, 1e9, -2.3], [0, 0.5, 3, -1.25]), (-3, 2), (-3, 5), (0, 0), (0, 1.5), (-2, -2)],
        [(2, 0), (3, 2), (1e5, 0.5), (-2.3, 1)],
        (0, 1),
    ),
    Row("gammainc", lower_gamma, GAMMA_POINTS, GAMMA_SLOPES, (0, 1), rtol=5e-13),
    Row("gammaincc", upper_gamma, GAMMA_POINTS, GAMMA_SLOPES, (0, 1), rtol=5e-13),
    Row("igamma_grad_a", lower_gamma_by_a, GAMMA_POINTS, GAMMA_SLOPES[1:2], (0, 1), 5e-13, 0, lax.igamma_grad_a),
    Row(
        "random_gamma_grad",
        lambda a, x: -lower_gamma_by_a(a, x) * mp.gamma(a) * mp.exp(x) / x ** (a - 1),
        [*GAMMA_POINTS, (2, 900), (50, 1e-20)],
        GAMMA_SLOPES[1:2],
        (0, 1),
        rtol=1e-12,
        function=lax.random_gamma_grad,
    ),
    Row(
        "betainc",
        incomplete_beta,
        [*grid([0.01, 1, 2.5, 60], [0.4, 3, 80], [1e-9, 0.3, 0.6, 0.999]), (2e3, 3e3, 0.41), (3, 1e5, 5e-5)],
        [(2, 3, 0.2), (0.5, 1, 0.9), (30, 20.5, 0.55)],
        (0, 1, 2),
        rtol=1e-12,
    ),
    Row("erf", mp.erf, mirrored(*SCALES), each(0, 1)),
    Row("erfc", mp.erfc, mirrored(*SCALES), each(0, 1), rtol=1e-13),
    Row("erfinv", mp.erfinv, mirrored(1e-30, 0.3, 0.999999), each(0, 0.9)),
    Row("erfcx", erfcx, mirrored(*SCALES) + each(*HUGE), each(0, -2, 9, 11, 1e4), rtol=1e-13),
    Row("erfcx", erfcx, PLANE[8:], PLANE[9::6], rtol=1e-13),
    Row("wofz", lambda z: erfcx(-1j * z), [*PLANE, (0j,), (1e4 + 1j,)], PLANE[5::6], rtol=1e-13),
    Row(
        "dawsn",
        lambda x: mp.sqrt(mp.pi) / 2 * mp.erfi(x) * mp.exp(-x * x),
        mirrored(*SCALES, 1e3, 1e8),
        each(0, 1e-6, 0.5, -4, 1e3),
    ),
    Row("ndtr", mp.ncdf, mirrored(*SCALES), each(0, -5, 3), rtol=2e-13, single_rtol=2e-5),
    Row(
        "log_ndtr",
        lambda x: mp.log1p(-mp.ncdf(-x)) if x > 0 else mp.log(mp.ncdf(x)),
        mirrored(*SCALES, 1e3, 1e8),
        each(0, -5, 3, -60, 50),
        rtol=2e-13,
        single_rtol=2e-5,
    ),
    Row("ndtri", normal_quantile, each(1e-36, 1e-8, 0.01, 0.12, 0.13, 0.3, 0.5, 0.50001, 0.9999), each(0.5, 1e-5, 0.8)),
    Row("fresnel", mp.fresnels, mirrored(*SCALES, 1e3 + 0.1), each(0, 1.5), function=lambda x: special.fresnel(x)[0]),
    Row("fresnel", mp.fresnelc, mirrored(*SCALES, 1e3 + 0.1), each(0, 1.5), function=lambda x: special.fresnel(x)[1]),
    Row("owens_t", owens_t, grid([0, -0.6, 2.5, 8], [1e-9, -0.7, 1, 3]), [(0.5, 1), (0, 0)], (0, 1), rtol=1e-13),
    Row("exp1", mp.e1, each(*SCALES, 77.7, 600), each(0.2, 1, 7)),
    Row("expi", mp.ei, mirrored(*SCALES, 41, 43, 77.7, 600), each(0.2, -1, 7)),
    Row("expn", mp.expint, grid([0, 1, 2, 5, 19, 30], [1e-9, 0.5, 1, 1.1, 60]), [(0, 2), (1, 0.5), (3, 4)], (1,)),
    Row("sici", mp.si, mirrored(*SCALES, *HUGE), each(0, 1e-6, 5), function=lambda x: special.sici(x)[0]),
    Row("sici", lambda x: mp.ci(abs(x)), mirrored(*SCALES, *HUGE), each(5), function=lambda x: special.sici(x)[1]),
    Row("spence", lambda x: mp.re(mp.polylog(2, 1 - x)), each(0, 1, 1.00001, 0.5, *SCALES, *HUGE), each(0.4, 1, 1.3)),
    Row("i0", lambda x: mp.besseli(0, x), mirrored(0, *SCALES, 90, 712), each(0, 1e-9, -3, 40)),
    Row("i1", lambda x: mp.besseli(1, x), mirrored(0, *SCALES, 90, 712), each(0, 1e-9, -3, 40)),
    Row("i0e", scaled_bessel(0), mirrored(0, 5.9, 6.1, 11.9, 12.1, *SCALES, *HUGE), each(1e-9, -3, 29, 31, 1e6)),
    Row("i1e", scaled_bessel(1), mirrored(0, 5.9, 6.1, 11.9, 12.1, *SCALES, *HUGE), each(1e-9, -3, 29, 31, 1e6)),
    *(
        Row(
            "bessel_jn",
            lambda z, n=n: mp.besselj(n, z),
            mirrored(0, *SCALES, 77.7, 1e3, 1e8),
            each(0, -3),
            rtol=1e-13,
            function=lambda z, n=n: special.bessel_jn(z, v=n)[n],
        )
        for n in (0, 17)
    ),
    Row(
        "sph_harm_y",
        lambda n, m, theta, phi: mp.re(mp.spherharm(n, m, theta, phi)) + mp.im(mp.spherharm(n, m, theta, phi)),
        grid([0, 1, 4, 25], [0, 1, -1, -4, 3], [0.01, 2], [0.7]),
        [(2, 1, 0.4, 0.3), (3, -2, 2, 1)],
        (2, 3),
        rtol=1e-13,
        function=lambda n, m, *angles: (y := special.sph_harm_y(n.astype(int), m.astype(int), *angles)).real + y.imag,
    ),
    Row(
        "hyp1f1",
        kummer,
        [*grid([0.5, 3, -4, -7.3, 20], [0.7, 3, 14.5, -2.5], [0, -1e-5, 2, -9, 30, -75, -900]), (1.5, 2, -1e6)],
        [(1, 2, 0), (-2, 1.5, 3), (0, 1, -4), (2.5, 1, -20)],
        (0, 1, 2),
        rtol=1e-9,
        atol=50,
    ),
    Row(
        "hyp2f1",
        lambda *row: mp.hyp2f1(*row, zeroprec=500),
        [
            *grid([1, -3, -6.5, 0.25], [1, 2.5, 9], [2, 3.5, -1.5], [0, 0.4, -0.8, 0.93, 0.99999, -50, -1e9]),
            *((0.5, 1, 3, 1), (-3, 2, 1.5, 7), (-2, 1.5, -4, 0.8)),
        ],
        [(1, 1, 2, 0), (1, 1, 2, 0.7), (-2, 1.5, 3, 0.4), (0.5, 2, 1.5, -3)],
        (0, 1, 2, 3),
        rtol=1e-10,
        scipy_rtol=1e-6,
    ),
    *bessel_rows("jn", mp.besselj, [*BESSEL_REALS, *mirrored(3e9, 1e17)]),
    *bessel_rows("yn", mp.bessely, [*BESSEL_REALS, *each(3e9, 1e17)]),
    *bessel_rows("iv", mp.besseli, [*BESSEL_REALS, *each(0, -3, 712, 1e30)], scipy_rtol=2e-13),
    *bessel_rows("kn", mp.besselk, [*BESSEL_REALS, *each(650, 1e30)]),
    Row("cosm1", lambda x: -2 * mp.sin(x / 2) ** 2, mirrored(*SCALES, 6.2831855), each(0, 2)),
    Row("erfcinv", lambda y: -normal_quantile(y / 2) / mp.sqrt(2), each(*LEVELS, 1.0001, 1.9999), each(1e-9, 1.5)),
    Row("ndtri_exp", normal_quantile_of_log, each(-1e-30, -0.13, -0.14, -0.6931, -2.1, -1e5, -1e19), each(-0.1, -50)),
    *(
        Row(name, inverse(tail, getattr(scipy.special, name)), grid([0.3, 1, 40], LEVELS), [(2.5, 0.3)], (0, 1), 1e-13)
        for name, tail in (("gammaincinv", lower_gamma), ("gammainccinv", upper_gamma))
    ),
    Row(
        "betaincinv",
        inverse(incomplete_beta, scipy.special.betaincinv),
        grid([0.3, 80], [1, 2.5, 300], LEVELS),
        [(2.5, 1.5, 0.7)],
        (0, 1, 2),
        rtol=1e-13,
    ),
    Row(
        "lpmn_values",
        lambda z: -52.5 * (9 * z * z - 1) * (1 - z * z) ** 1.5,
        each(-0.999, 0.1, 0.7),
        each(0.2),
        function=lambda z: special.lpmn_values(3, 5, z.ravel(), False)[3, 5].reshape(z.shape),
    ),
    Row(
        "lpmn",
        lambda z: -6 * z,
        each(-1, 0.1, 1),
        each(0.2),
        function=lambda z: special.lpmn(2, 2, z.ravel())[1][2, 2].reshape(z.shape),
    ),
    Row("expit", mp.sigmoid, mirrored(*SCALES), each(0, 20)),
    Row("logit", lambda x: mp.log(x / (1 - x)), each(1e-30, 0.2, 0.5, 0.50001, 0.7, 0.99999), each(1e-9, 0.5, 0.9)),
    Row("entr", lambda x: -x * mp.log(x), each(*SCALES, *HUGE), each(1e-9, 1, 3)),
    Row("xlogy", lambda x, y: x * mp.log(y), PAIRS, [(0, 2), (3, 1), (0.5, 1e-9)], (0, 1)),
    Row("xlog1py", lambda x, y: x * mp.log1p(y), PAIRS, [(0, 2), (3, 0), (0.5, -0.9)], (0, 1)),
    Row("rel_entr", lambda p, q: p * mp.log(p / q), PAIRS, [(1, 1), (0.2, 3)], (0, 1)),
    Row("kl_div", lambda p, q: p * mp.log(p / q) + (q - p), PAIRS, [(1, 1), (0.2, 3), (1, 1.000001)], (0, 1)),
    Row(
        "boxcox",
        lambda x, power: power_transform(mp.log(x), power),
        grid([1e-9, 1.0001, 30], [0, 1e-12, -0.5, 2]),
        [(2, 0), (2, 1e-9), (1, 0.5), (0.3, -2)],
        (0, 1),
    ),
    Row(
        "boxcox1p",
        lambda x, power: power_transform(mp.log1p(x), power),
        grid([1e-20, -0.9, 30], [0, 1e-12, -0.5, 2]),
        [(2, 0), (0, 0.5), (0.3, -2)],
        (0, 1),
    ),
]


def columns(points, dtype):
    if isinstance(points[0][0], complex):
        dtype = np.result_type(dtype, np.complex64)
    return list(np.array(points, dtype).T)
