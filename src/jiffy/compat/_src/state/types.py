from jiffy._engine.core.avals import AbstractRef
