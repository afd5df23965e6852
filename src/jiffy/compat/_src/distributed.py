"""orbax reads this to learn which process it is in, and takes its barriers and signals from the client."""

from jiffy._engine.core.device import cpus, process_count, process_index


class _State:
    client = property(lambda _: cpus.job and cpus.job.store)
    process_id = property(lambda _: process_index())
    num_processes = property(lambda _: process_count())


global_state = _State()
