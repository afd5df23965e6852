"""`jax._src.config`: each setting as an object, by its name without `jax_`."""

from jiffy._engine.base.config import Option, _option, config


def __getattr__(name: str) -> Option:
    return _option(f"jax_{name}")


def __dir__() -> list[str]:
    return ["config", *[flag.removeprefix("jax_") for flag in config.values if flag.startswith("jax_")]]
