"""`jax.extend.ifrt_programs` is not supported. orbax imports it, and uses it only with remote hosts."""

from types import SimpleNamespace

from jiffy.compat import unsupported

_refusal = unsupported.function("jax.extend.ifrt_programs")

ifrt_programs = SimpleNamespace(make_plugin_program=_refusal, make_plugin_compile_options=_refusal)
