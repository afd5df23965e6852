"""The numbers of a processor."""

from jiffy._engine.topology.target import Target


class CpuTarget(Target):
    """Work is in instructions, roughly."""

    multiplies_bfloat_pairs = False
    scratch_bytes = 1 << 20  # Each thread's own memory for packed panels and rows: a second-level cache.
    lane_by_lane_cost, horizontal_cost = 2, 8  # Per lane of a scattered access; to combine the lanes of one vector.
    transposed_cost = 4  # Per vector that is one of a run of neighbours.

    most_block_bytes = 512 << 10  # A small second-level cache.
    longest_sum = 2048  # Keeps a product's panel in the second-level cache, and bounds the rounding error.
    row_block_bytes = 4 << 20  # Rows of the left operand that stay in the last-level cache while the panels pass.
    uncached_bytes = 2 << 20  # A right operand this large comes from memory at each use.
    long_row_bytes, streamed_run_bytes = 2048, 1024  # Prefetchers follow only rows, and runs within them, so long.
    streamed_bytes = 32 << 20  # A result this large will not be in cache for its reader, so it is written past it.

    enough_shares = 64  # For a job that pays for each: the cores of a large machine.
    worth_sharing = 40_000  # Less work is done before a spinning thread has joined in.
    blocks_worth_sharing = 200_000  # The next loop often cuts the array another way, which moves it between caches.
    smallest_share = 10_000  # Claiming a share is an atomic operation on a contended line.
    shared_copy_bytes = 256 << 10  # One core moves less about as soon as several.
    stack_arena_bytes = 32 << 10  # Any thread's stack has room for this much.

    def __init__(self, vector_bytes: int, vector_registers: int, has_fma: bool = True) -> None:
        self.vector_bytes, self.vector_registers, self.has_fma = vector_bytes, vector_registers, has_fma

    def copy_shares(self, nbytes: int) -> int:
        return 2 * nbytes // self.shared_copy_bytes

    def shares(self, work: float, steps: int) -> int:
        """How many pieces threads may cut a job into. Only its size decides, so that no result depends on them."""
        return min(steps, int(work // self.smallest_share)) if work >= self.worth_sharing else 1
