"""orbax reads this to learn whether several processes share the work. There is one."""

from types import SimpleNamespace

global_state = SimpleNamespace(process_id=0, num_processes=1, client=None)
