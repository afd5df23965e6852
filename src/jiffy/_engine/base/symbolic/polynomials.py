"""Polynomials with integer coefficients in numbered unknowns. None is ever changed once it is made."""

Monomial = tuple[int, ...]  # The numbers of its factors, highest first. As tuples compare, that orders monomials.
Polynomial = dict[Monomial, int]  # No coefficient is zero.


def constant(value: int) -> Polynomial:
    return {(): value} if value else {}


def scaled(a: Polynomial, times: int) -> Polynomial:
    return combined({}, a, times)


def combined(a: Polynomial, b: Polynomial, times: int = 1) -> Polynomial:
    """a + times * b."""
    total = dict(a)
    for monomial, coefficient in b.items():
        total[monomial] = total.get(monomial, 0) + times * coefficient
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def product(a: Polynomial, b: Polynomial) -> Polynomial:
    total: Polynomial = {}
    for left, x in a.items():
        for right, y in b.items():
            monomial = tuple(sorted(left + right, reverse=True))
            total[monomial] = total.get(monomial, 0) + x * y
    return {monomial: coefficient for monomial, coefficient in total.items() if coefficient}


def cofactor(whole: Monomial, part: Monomial) -> Monomial | None:
    """whole / part, or None if that is no monomial."""
    rest = list(whole)
    for factor in part:
        if factor not in rest:
            return None
        rest.remove(factor)
    return tuple(rest)


def exact_quotient(a: Polynomial, b: Polynomial, most_terms: int) -> Polynomial | None:
    """a / b by long division, or None if something is left over."""
    quotient: Polynomial = {}
    divisor = max(b)
    while a and len(quotient) < most_terms:
        leading = max(a)
        monomial, (coefficient, left_over) = cofactor(leading, divisor), divmod(a[leading], b[divisor])
        if monomial is None or left_over:
            return None
        quotient[monomial] = coefficient
        a = combined(a, product({monomial: coefficient}, b), -1)
    return None if a else quotient
