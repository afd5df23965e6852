"""JAX keeps rules in dictionaries, and jiffy on the primitive. This shows the second as the first."""

from __future__ import annotations

import weakref
from collections.abc import Callable, Iterator, MutableMapping

from jiffy._engine.core.replaced_rules import set_rule
from jiffy._engine.core.tracing import Primitive, Rule, builtin_primitives
from jiffy._engine.transforms import calls, control  # They give primitives the rules that the tables show.


class RuleTable(MutableMapping[Primitive, Rule]):
    """Reads and writes one attribute of primitives. `adapt` turns a rule written for JAX into jiffy's form."""

    def __init__(self, attribute: str, adapt: Callable[[Rule], Rule] = lambda rule: rule) -> None:
        self._attribute, self._adapt = attribute, adapt
        self._given: weakref.WeakKeyDictionary[Primitive, Rule] = weakref.WeakKeyDictionary()

    def __getitem__(self, primitive: Primitive) -> Rule:
        rule = self._given.get(primitive) or getattr(primitive, self._attribute, None)
        if rule is None:
            raise KeyError(primitive)
        return rule

    def __setitem__(self, primitive: Primitive, rule: Rule) -> None:
        self._given[primitive] = rule
        set_rule(primitive, self._attribute, self._adapt(rule))

    def __delitem__(self, primitive: Primitive) -> None:
        if primitive not in self:
            raise KeyError(primitive)
        self._given.pop(primitive, None)
        setattr(primitive, self._attribute, None)

    def __iter__(self) -> Iterator[Primitive]:
        return filter(self.__contains__, dict.fromkeys([*builtin_primitives.values(), *self._given]))

    def __len__(self) -> int:
        return sum(1 for _ in self)
