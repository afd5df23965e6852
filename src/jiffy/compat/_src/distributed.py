"""orbax reads this to learn which process it is in. There is no coordination service for it to be a client of."""

from jiffy._engine.core.device import process_count, process_index


class _State:
    client = None
    process_id = property(lambda _: process_index())
    num_processes = property(lambda _: process_count())


global_state = _State()
