"""A forked child computes, whatever the parent's other threads were doing, and on the cores that it has itself."""

import os
import sys

import pytest
from children import child

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="forks, and reads /proc")


def test_a_child_forked_during_another_threads_first_call_can_compile():
    child("""
        import os, signal, sys, threading, time
        worker = threading.Thread(target=lambda: jax.jit(jnp.sin)(1.0))
        worker.start()
        while worker.is_alive() and "llvmlite" not in sys.modules:
            time.sleep(0.001)
        if os.fork() == 0:
            signal.alarm(30)
            jax.jit(jnp.cos)(1.0)
            os._exit(0)
        assert os.wait()[1] == 0, "the child hung"
    """)


def test_a_fork_may_come_in_any_of_the_imports_of_a_first_call():
    child("""
        import os, queue, signal, sys, threading, time
        moments, failures = queue.Queue(), []
        awaited = {"jiffy.scipy.linalg", "scipy.linalg._flapack", "jiffy._engine.backends.cpu.native.support"}
        sys.unraisablehook = failures.append

        class Lingering:
            def find_spec(self, name, path=None, target=None):
                if name in awaited:
                    awaited.remove(name)
                    moments.put(name)

        def first_call():
            import jax.scipy.linalg
            assert jax.jit(jax.scipy.linalg.inv)(2 * jnp.eye(40))[0, 0] == 0.5

        sys.meta_path.insert(0, Lingering())
        threading.Thread(target=first_call).start()
        for _ in range(3):
            moments.get()
            if os.fork() == 0:
                signal.alarm(40)
                first_call()
                os._exit(len(failures))
        assert [os.wait()[1] for _ in range(3)] == [0, 0, 0] and not failures
    """)


def test_a_fork_does_not_wait_for_an_import_that_runs_a_whole_program(tmp_path):
    (tmp_path / "server.py").write_text("import __main__, jax\njax.pure_callback(__main__.serve, (), 1.0)")
    code = f"""
        import os, sys, threading
        sys.path.append({str(tmp_path)!r})
        serving = threading.Event()
        serve = lambda _: (serving.set(), threading.Event().wait())
        threading.Thread(target=__import__, args=["server"], daemon=True).start()
        serving.wait()
        if os.fork() == 0:
            os._exit(0)
        os.wait()
    """
    child(code, seconds=40)


def test_a_fork_and_the_exit_may_come_while_other_threads_are_in_lapack():
    child("""
        import os, signal, threading
        a = np.random.default_rng(0).normal(size=(600, 600))
        small = jax.jit(lambda m: lax.fori_loop(0, 500, lambda _, m: m + 1e-9 * jnp.linalg.cholesky(m), m))
        large = jax.jit(jnp.linalg.inv)
        calls = [lambda: small(jnp.eye(12)), lambda: large(a), lambda: jnp.linalg.det(a)]

        def repeat(call):
            while True:
                call()

        for call in calls:
            call()
            threading.Thread(target=repeat, args=[call], daemon=True).start()
        for call in calls:
            if os.fork() == 0:
                signal.alarm(40)
                call()
                os._exit(0)
            assert os.wait()[1] == 0
    """)


@pytest.mark.skipif(sys.platform == "linux" and len(os.sched_getaffinity(0)) < 2, reason="needs two cores")
def test_a_forked_child_that_pins_itself_stays_on_its_core():
    code = """
        import os, jiffy
        f, x = jax.jit(lambda x: x @ x), jnp.ones((500, 500))
        f(x)
        if os.fork():
            raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
        core = {min(os.sched_getaffinity(0))}
        os.sched_setaffinity(0, core)
        f(x)
        masks = [os.sched_getaffinity(int(thread)) for thread in os.listdir("/proc/self/task")]
        assert all(mask == core for mask in masks), masks
        assert jiffy.num_threads() == 1
    """
    child(code, JIFFY_NUM_THREADS="")


def test_a_childs_pool_starts_when_it_first_computes():
    code = """
        import os
        f, x = jax.jit(lambda x: x @ x), jnp.ones((500, 500))
        f(x)
        for generation in range(2):
            if os.fork():
                raise SystemExit(os.waitstatus_to_exitcode(os.wait()[1]))
            assert len(os.listdir("/proc/self/task")) == 1
        assert (f(x) == 500).all() and len(os.listdir("/proc/self/task")) == 5
    """
    child(code, JIFFY_NUM_THREADS="5")
