"""The numbers of NVIDIA's GPUs, from sm_80 on."""

from jiffy._engine.topology.target import Target


class GpuTarget(Target):
    oldest_architecture = 80
    has_teams = True
    warp, block = 32, 256  # Any kernel has registers enough for a block of this size.
    most_blocks = 1 << 22  # Keeps a thread's number within 31 bits.
    access_bytes = 16  # The widest load or store of one thread.
    most_buffers = 480  # A kernel's parameters take 4 kB at most.

    remade_operations = 64  # Writing and reading a float32 takes as long as a hundred or more.
    enough_rows = 4096  # With this many, a thread each keeps the device busy.
    enough_threads = 1 << 16  # With fewer, some multiprocessors wait for memory with nothing else to run.
    fewest_runs = 1 << 14  # Below this many threads, more of them are worth more than wide accesses.
    # The steps of one kernel or the words of one copy, up to which a single block beats a launch.
    most_steps, most_steps_in_loops = 1024, 16384

    # A block has 48 kB of shared memory, and a thread 255 registers.
    thread_scratch_bytes, warp_scratch_bytes, row_bytes = 256, 4 << 10, 32 << 10
    kept_bytes, resident_scratch_bytes = 28 << 10, 16 << 10  # How a resident kernel divides the shared memory.
    lane_register_bytes = 256  # Of each array, for a thread that runs a whole loop.


GPU = GpuTarget()
