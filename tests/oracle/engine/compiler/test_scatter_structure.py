"""What keeping a long scatter's digits costs the program around it."""

from test_structure import Built, f32, i32

import jiffy
import jiffy.numpy as jnp
from jiffy import lax


def test_the_gradient_of_many_lookups_in_a_loop_does_no_work_of_the_tables_size_at_each_step():
    def total(table, batches):
        return lax.scan(lambda total, i: (total + jnp.sin(table[i]).sum(), None), 0.0, batches)[0]

    built = Built(jiffy.grad(total), f32(1_000_000, 4), i32(10, 300))
    assert built.bytes_copied_per_step < 100_000
    assert all(plan.work < 200_000 for plan in built.plans if plan.kernel in built.in_loops)


def test_the_gradient_of_a_max_pool_is_a_plain_scatter():
    pool = jiffy.grad(lambda x: lax.reduce_window(x, -jnp.inf, lax.max, (3, 3), (2, 2), "SAME").sum())
    built = Built(pool, f32(200, 200))
    assert built.calls == [] and "double" not in built.text


def test_updates_that_are_looked_up_are_not_looked_up_again_for_each_range_of_a_table():
    built = Built(jiffy.grad(lambda x, i: (x[i] ** 2).sum()), f32(1_000_000), i32(1_000_000))
    lookups = [plan.kernel for plan in built.plans if "gather" in built.text_of(plan)]
    assert len(lookups) == 1 and lookups[0] not in built.in_loops
