"""A primitive whose effects depend on the call has, in each equation, the effects of that call."""

import threading

import jax
from jax.extend.core import Effect, Primitive


def test_another_threads_call_does_not_change_an_equations_effects():
    noise, primitive = Effect(), Primitive("maybe_noisy")
    primitive.def_effectful_abstract_eval(lambda x, noisy: (x, {noise} if noisy else set()))
    type_rule = primitive.type_rule

    def effects(noisy):
        return jax.make_jaxpr(lambda x: primitive.bind(x, noisy=noisy))(1.0).effects

    def interrupted(x, noisy):
        result = type_rule(x, noisy=noisy)
        if noisy:
            (other := threading.Thread(target=effects, args=(False,))).start()
            other.join()
        return result

    primitive.type_rule = interrupted
    assert [effects(noisy) for noisy in (True, False, True)] == [{noise}, set(), {noise}]
