"""What loops and branches expand to."""

from jiffy._engine.core import Primitive

# Only the compiler sees these two. They take Python functions, which it runs to build the regions of its graph.
# loop: `step(*carry)` returns (keep_going, advance), and `advance()` the next carry. `trips` is a count or None, and
#     `running` the position of the carry that is a `LaneStep`'s flags, or None. `divides` says that each step takes its
#     own part of one job. `independent` also promises that the first carry counts from 0, and that the steps only write
#     boxes of the others, with equal values where boxes overlap.
#     `cut` says that the compiler has already cut it into blocks.
# branch: `branches[index]()` gives the results, whose types are `avals`.
loop_p = Primitive("loop")
branch_p = Primitive("branch")
