"""`jax.experimental.colocated_python` is not supported. orbax imports it, and uses it only with remote hosts."""

from types import SimpleNamespace

from jiffy.compat import unsupported

_NAME = "jax.experimental.colocated_python"

colocated_python = unsupported.function(_NAME)
colocated_python_class = unsupported.function(_NAME)
colocated_cpu_devices = unsupported.function(_NAME)
func = SimpleNamespace()
serialization = SimpleNamespace(DeviceList=unsupported.class_(f"{_NAME}.serialization.DeviceList"))
