"""The numbers of a machine that the compiler's choices depend on. Each back end adds its own in a subclass."""


class Target:
    """The defaults are those of an x86 core, and serve a GPU's thread too."""

    vector_bytes = 0  # Only a thread that works on whole vectors gains from tiles and from split loops.
    has_teams = False  # Whether several threads may share a step of a kernel's outer loops, and so race within it.
    most_block_bytes = 0  # What one step of a loop over blocks may touch. With none, there are no such loops.
    has_fma = True  # Without the instruction, LLVM would call the C library for each lane.
    line_bytes = 64  # A cache line, which buffers are aligned to.
    large_elements = 1 << 16  # Storing this many leaves the fastest caches.
    remade_operations = 0  # Up to this many, a large array is made again from a narrower one and not stored.
    row_bytes = 64 << 10  # What a kernel can keep of one row in a thread's own memory, and still find in cache.
    most_streams = 24  # Arrays that one loop can walk at once before prefetching and address registers run out.

    # Arrays this small are written out element by element and live in registers. Outside loops that only adds code.
    register_elements_in_loops, register_elements = 16, 4
    small_constant = 64  # In elements. Such a constant may become part of the code.
    register_terms = 128  # The same limit on all the terms of a reduction together.
    register_bytes = 128  # A temporary this small gets no place in the arena, so that it can stay in registers.
    most_register_bytes = 64 << 10  # Of all of those together, since what does not fit spills to the stack.
    swap_bytes = 1024  # Copying this much costs more than reading a buffer's address from memory.

    first_cache_bytes = 32 << 10  # An array this small is quick to read however it is laid out.
    run_bytes = 16  # Vector units shuffle fastest within groups of this size.
    shuffled_stride = 4  # Up to this stride, a scattered load is cheapest as a wide load and a shuffle.
    unfollowed_stride = 1024  # In bytes. Hardware prefetchers lose a walk with such steps.
    short_run_bytes = 256  # They do not start on a run so short.
    prefetched_bytes = 1 << 20  # A smaller array is in the second-level cache already.
    prefetch_steps = 24  # How many steps of a loop cover the latency of memory.

    @classmethod
    def run_words(cls, itemsize: int) -> int:
        """The side of a square that is transposed in registers."""
        return min(cls.run_bytes // itemsize, 8)
