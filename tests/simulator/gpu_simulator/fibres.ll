; Runs a GPU kernel's grid on one CPU thread. Blocks run one after another. If the kernel has barriers or shuffles,
; each of a block's threads is a fibre, and one that has to wait passes the processor to the next.

@kernel = internal global ptr null
@arguments = internal global ptr null
@block = internal global i32 0
@thread = internal global i32 0
@threads = internal global i32 0
@running = internal global i32 0
@block_arrivals = internal global i32 0
@warp_arrivals = internal global [32 x i32] zeroinitializer
@offered = internal global [2 x [1024 x i32]] zeroinitializer
; A saved stack pointer for each thread, and last the launcher's.
@stacks = global [1025 x ptr] zeroinitializer

declare void @switch_fibre(ptr, ptr)

define i32 @simulated.read.ptx.sreg.tid.x() {
  %thread = load i32, ptr @thread
  ret i32 %thread
}

define i32 @simulated.read.ptx.sreg.ctaid.x() {
  %block = load i32, ptr @block
  ret i32 %block
}

define internal void @pass_to(i32 %next) {
  %thread = load i32, ptr @thread
  %from = getelementptr ptr, ptr @stacks, i32 %thread
  %to = getelementptr ptr, ptr @stacks, i32 %next
  store i32 %next, ptr @thread
  call void @switch_fibre(ptr %from, ptr %to)
  ret void
}

; To the next of `size` neighbouring threads, round and round.
define internal void @pass_within(i32 %size) {
  %thread = load i32, ptr @thread
  %lane = urem i32 %thread, %size
  %first = sub i32 %thread, %lane
  %after = add i32 %lane, 1
  %next_lane = urem i32 %after, %size
  %next = add i32 %first, %next_lane
  call void @pass_to(i32 %next)
  ret void
}

; Returns how many times the group had met before. Every thread of the block gets a turn meanwhile.
define internal i32 @meet(ptr %arrivals, i32 %size) {
  %before = load volatile i32, ptr %arrivals
  %now = add i32 %before, 1
  store volatile i32 %now, ptr %arrivals
  %meetings = udiv i32 %before, %size
  %started = mul i32 %meetings, %size
  %complete = add i32 %started, %size
  br label %look
look:
  %arrived = load volatile i32, ptr %arrivals
  %all = icmp uge i32 %arrived, %complete
  br i1 %all, label %done, label %wait
wait:
  %threads = load i32, ptr @threads
  call void @pass_within(i32 %threads)
  br label %look
done:
  ret i32 %meetings
}

define void @simulated.barrier0() {
  %threads = load i32, ptr @threads
  call i32 @meet(ptr @block_arrivals, i32 %threads)
  ret void
}

define internal ptr @own_warp() {
  %thread = load i32, ptr @thread
  %warp = udiv i32 %thread, 32
  %arrivals = getelementptr i32, ptr @warp_arrivals, i32 %warp
  ret ptr %arrivals
}

define void @simulated.bar.warp.sync(i32 %mask) {
  %arrivals = call ptr @own_warp()
  call i32 @meet(ptr %arrivals, i32 32)
  ret void
}

; Two sets of slots take turns, so that a thread that runs ahead overwrites nothing that is still to be read.
define i32 @simulated.shfl.sync.bfly.i32(i32 %mask, i32 %value, i32 %flipped, i32 %last) {
  %thread = load i32, ptr @thread
  %arrivals = call ptr @own_warp()
  %arrived = load i32, ptr %arrivals
  %meetings = udiv i32 %arrived, 32
  %turn = and i32 %meetings, 1
  %own = getelementptr [1024 x i32], ptr @offered, i32 %turn, i32 %thread
  store i32 %value, ptr %own
  call i32 @meet(ptr %arrivals, i32 32)
  %partner = xor i32 %thread, %flipped
  %theirs = getelementptr [1024 x i32], ptr @offered, i32 %turn, i32 %partner
  %result = load i32, ptr %theirs
  ret i32 %result
}

; Where every fibre starts. It runs the kernel once per block, and the last to finish wakes the launcher.
define void @fibre() {
  br label %work
work:
  %block = load i32, ptr @started
  %kernel = load ptr, ptr @kernel
  %arguments = load ptr, ptr @arguments
  call void %kernel(ptr %arguments)
  %running = load i32, ptr @running
  %left = sub i32 %running, 1
  store i32 %left, ptr @running
  %is_last = icmp eq i32 %left, 0
  br i1 %is_last, label %report, label %idle
report:
  call void @pass_to(i32 1024)
  br label %work
idle:
  %threads = load i32, ptr @threads
  call void @pass_within(i32 %threads)
  %current = load i32, ptr @started
  %is_new = icmp ne i32 %current, %block
  br i1 %is_new, label %work, label %idle
}
@started = internal global i32 0

; Threads of a kernel that never waits run last to first, so that relying on their order shows.
define void @launch(ptr %kernel, ptr %arguments, i32 %blocks, i32 %threads, i1 %waits) {
entry:
  store ptr %kernel, ptr @kernel
  store ptr %arguments, ptr @arguments
  store i32 %threads, ptr @threads
  br label %block
block:
  %blocks_left = phi i32 [%blocks, %entry], [%number, %finished]
  %number = sub i32 %blocks_left, 1
  store i32 %number, ptr @block
  br i1 %waits, label %together, label %alone
alone:
  %threads_left = phi i32 [%threads, %block], [%thread, %alone]
  %thread = sub i32 %threads_left, 1
  store i32 %thread, ptr @thread
  call void %kernel(ptr %arguments)
  %more_threads = icmp ne i32 %thread, 0
  br i1 %more_threads, label %alone, label %finished
together:
  %started = load i32, ptr @started
  %now_started = add i32 %started, 1
  store i32 %now_started, ptr @started
  store i32 %threads, ptr @running
  store i32 0, ptr @block_arrivals
  store [32 x i32] zeroinitializer, ptr @warp_arrivals
  store i32 1024, ptr @thread
  call void @pass_to(i32 0)
  br label %finished
finished:
  %more_blocks = icmp ne i32 %number, 0
  br i1 %more_blocks, label %block, label %done
done:
  ret void
}

; The handle of a graph's condition is the address of its value.
define void @cudaGraphSetConditional(i64 %handle, i32 %value) {
  %place = inttoptr i64 %handle to ptr
  store i32 %value, ptr %place
  ret void
}
