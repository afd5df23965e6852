"""orbax reads this to learn which process it is in, and takes its barriers and signals from the client."""

from jiffy._engine.topology.devices import process_count, process_index, roster


class _State:
    client = property(lambda _: roster.job and roster.job.store)
    process_id = property(lambda _: process_index())
    num_processes = property(lambda _: process_count())


global_state = _State()
