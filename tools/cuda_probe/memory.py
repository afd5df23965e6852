"""The memory pool, running out, and sharing arrays with other libraries."""

from types import SimpleNamespace

import cupy
import numpy as np

from .checks import probe, refusal, require, require_equal
from .native import use_new_stream
from .ptx import kernel

MIB = 2**20


@probe
def pool_limit() -> str:
    pool = cupy.cuda.MemoryPool()
    pool.set_limit(size=64 * MIB)
    with cupy.cuda.using_allocator(pool.malloc):
        kept = cupy.full(40 * MIB, 7, "u1")
        error = refusal(MemoryError, lambda: cupy.empty(40 * MIB, "u1"), "80 MiB under a limit of 64")
        require(pool.used_bytes() == 40 * MIB, f"{pool.used_bytes()} bytes are in use after the refusal")
        require_equal(kept[-100:], 7, "the array from before the refusal")
        del kept
        require(cupy.empty(60 * MIB, "u1").size == pool.total_bytes(), "the cached block was not given back")
    return f"past the limit comes {error}, a MemoryError; cached blocks are freed to make room"


@probe
def out_of_memory() -> str:
    kept, total = cupy.arange(1000), cupy.cuda.runtime.memGetInfo()[1]
    refusal(MemoryError, lambda: cupy.empty(2 * total, "u1"), "twice the card's memory")
    require_equal(kept + 1, np.arange(1000) + 1, "work after the refusal")
    return "asking for twice the card's memory is a MemoryError, and arrays and kernels work afterwards"


@probe
def preallocation() -> str:
    pool, first = cupy.cuda.MemoryPool(), use_new_stream()
    pool.malloc(256 * MIB)
    pieces = [pool.malloc(size) for size in (1, 1000, 3 * MIB, 100 * MIB)]
    require(pool.total_bytes() == 256 * MIB, "the pieces did not come from the first block")
    require(all(piece.ptr % 512 == 0 for piece in pieces), "a piece is not aligned to 512 bytes")
    with cupy.cuda.Stream():
        pool.malloc(MIB)
    require(pool.total_bytes() > 256 * MIB, f"another stream used the free block of {first}")
    return "a block allocated and dropped is split into 512-byte-aligned pieces, but only for its own stream"


@probe
def dlpack() -> str:
    x = cupy.arange(24, dtype="f4").reshape(4, 6)[1:, ::2]
    require(x.__dlpack_device__() == (2, 0), f"the device is {x.__dlpack_device__()}")
    # Only the protocol's names, which is all that an array type of our own would forward.
    by_capsule = SimpleNamespace(__dlpack__=x.__dlpack__, __dlpack_device__=x.__dlpack_device__)
    by_interface = SimpleNamespace(__cuda_array_interface__=x.__cuda_array_interface__)
    for shared in (cupy.from_dlpack(by_capsule), cupy.asarray(by_interface)):
        require((shared.data.ptr, shared.strides) == (x.data.ptr, x.strides), "the import is not the same memory")
    require("dltensor_versioned" in repr(x.__dlpack__(max_version=(1, 0))), "no versioned capsule")
    require_equal(np.from_dlpack(x, device="cpu"), x.get(), "the copy in NumPy")
    error = refusal(Exception, lambda: cupy.from_dlpack(np.ones(3)), "importing host memory")
    return f"DLPack and the array interface share a strided view; NumPy can ask for a copy; host memory gives {error}"


# Waits for about 0.1 s, then writes 1.
SLOW_WRITE = """
define ptx_kernel void @k(ptr %out) {
entry:
  %start = call i64 @llvm.nvvm.read.ptx.sreg.clock64()
  br label %wait
wait:
  %now = call i64 @llvm.nvvm.read.ptx.sreg.clock64()
  %passed = sub i64 %now, %start
  %early = icmp ult i64 %passed, 200000000
  br i1 %early, label %wait, label %write
write:
  store i32 1, ptr %out
  ret void
}"""


@probe
def dlpack_stream_order() -> str:
    slow_write, (producer, consumer) = kernel(SLOW_WRITE), (cupy.cuda.Stream(non_blocking=True) for _ in range(2))

    def seen_when_exported_under(current: cupy.cuda.Stream) -> int:
        x = cupy.zeros(1, "i4")
        x.get(stream=cupy.cuda.Stream.null)
        slow_write((1,), (1,), (x,), stream=producer)
        with current:
            x.__dlpack__(stream=consumer.ptr)
        seen = x.get(stream=consumer).item()
        producer.synchronize()
        return seen

    require(seen_when_exported_under(producer) == 1, "the consumer did not wait for the producer")
    require(
        seen_when_exported_under(cupy.cuda.Stream.null) == 0, "the consumer waited for a stream that was not current"
    )
    return "the consumer waits for the stream that is current in __dlpack__; under another it reads stale data"
