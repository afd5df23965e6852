"""`jax._src.effects`, where libraries declare what may be done with their own effects.

jiffy allows every effect everywhere and keeps them all in order, so these tables are only read by libraries.
"""

from collections.abc import Iterable

from jiffy._engine.core.tracing import NO_EFFECTS as no_effects, Effect
from jiffy.compat.core import Effects


class EffectTypeSet:
    """A set of classes of effect."""

    def __init__(self) -> None:
        self._types: tuple[type, ...] = ()

    def add_type(self, effect_type: type) -> None:
        self._types += (effect_type,)

    def contains(self, eff: Effect) -> bool:
        return isinstance(eff, self._types)

    def filter_in(self, effects: Iterable[Effect]) -> list[Effect]:
        return [effect for effect in effects if self.contains(effect)]

    def filter_not_in(self, effects: Iterable[Effect]) -> list[Effect]:
        return [effect for effect in effects if not self.contains(effect)]


control_flow_allowed_effects = EffectTypeSet()
custom_derivatives_allowed_effects = EffectTypeSet()
lowerable_effects = EffectTypeSet()
ordered_effects = EffectTypeSet()
partial_eval_kept_effects = EffectTypeSet()
remat_allowed_effects = EffectTypeSet()
shardable_ordered_effects = EffectTypeSet()
