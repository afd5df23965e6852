; What compiled code calls: the way in from Python, the ways back out, and the thread pool.
; `support.py` appends @float_mode, @set_float_mode and @relax for the processor, and fills in the $names.

declare ptr @PyEval_SaveThread()
declare void @PyEval_RestoreThread(ptr)
declare i32 @PyGILState_Ensure()
declare void @PyGILState_Release(i32)
declare ptr @PyLong_FromVoidPtr(ptr)
declare ptr @PyBool_FromLong(i32)
declare ptr @PyObject_CallOneArg(ptr, ptr)
declare void @Py_DecRef(ptr)
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare i32 @yield_processor()
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; In a forked child whose pool has yet to start, the Python function that starts it.
@pool_starter = internal global ptr null

; A METH_FASTCALL function. `table` is a NumPy array of words: the program's address, whether to release the GIL,
; and then what the program itself needs. `arrays` are NumPy arrays. A program that fails has set a Python exception.
define ptr @enter(ptr %table_array, ptr %arrays, i64 %count) {
  %table_field = getelementptr i8, ptr %table_array, i64 $data_offset
  %table = load ptr, ptr %table_field
  %program = load ptr, ptr %table
  %flag_field = getelementptr i64, ptr %table, i64 1
  %flag = load i64, ptr %flag_field
  %mode = call i64 @float_mode()
  %flushing = or i64 %mode, $flush_bits
  call void @set_float_mode(i64 %flushing)
  %is_brief = icmp eq i64 %flag, 0
  br i1 %is_brief, label %brief, label %lengthy
brief:
  %brief_status = call i32 %program(ptr %arrays, ptr %table)
  br label %finish
lengthy:
  %starter = load ptr, ptr @pool_starter
  %is_settled = icmp eq ptr %starter, null
  br i1 %is_settled, label %release, label %start_pool
start_pool:
  %start_status = call i32 @jiffy_call_host(ptr %starter, ptr null)
  %has_started = icmp eq i32 %start_status, 0
  br i1 %has_started, label %release, label %finish
release:
  %thread = call ptr @PyEval_SaveThread()
  %lengthy_status = call i32 %program(ptr %arrays, ptr %table)
  call void @PyEval_RestoreThread(ptr %thread)
  br label %finish
finish:
  %status = phi i32 [%brief_status, %brief], [%start_status, %start_pool], [%lengthy_status, %release]
  call void @set_float_mode(i64 %mode)
  %failed = icmp ne i32 %status, 0
  br i1 %failed, label %raise, label %return
raise:
  ret ptr null
return:
  %true = call ptr @PyBool_FromLong(i32 1)
  ret ptr %true
}

; Calls `callable(address)`. Gives 1 if an exception was raised.
define i32 @jiffy_call_host(ptr %callable, ptr %address) {
  %mode = call i64 @float_mode()
  %ordinary = and i64 %mode, $ordinary_mask
  call void @set_float_mode(i64 %ordinary)
  %gil = call i32 @PyGILState_Ensure()
  %argument = call ptr @PyLong_FromVoidPtr(ptr %address)
  %result = call ptr @PyObject_CallOneArg(ptr %callable, ptr %argument)
  call void @Py_DecRef(ptr %argument)
  call void @Py_DecRef(ptr %result)
  %failed = icmp eq ptr %result, null
  call void @PyGILState_Release(i32 %gil)
  call void @set_float_mode(i64 %mode)
  %status = zext i1 %failed to i32
  ret i32 %status
}

; Runs all of a kernel's steps on a thread that comes from Python.
define void @run_kernel(ptr %kernel, ptr %buffers, i64 %steps, ptr %scratch) {
  %mode = call i64 @float_mode()
  %flushing = or i64 %mode, $flush_bits
  call void @set_float_mode(i64 %flushing)
  call void %kernel(ptr %buffers, i64 0, i64 %steps, ptr %scratch)
  call void @set_float_mode(i64 %mode)
  ret void
}

; One job at a time, cut into shares. `unclaimed` holds the first and the end of the shares that nobody has taken.
; The caller takes from the front and workers from the back, so that on a repeat each finds its data in its own cache.
; The job's other fields are read only after taking a share, when they cannot change.
@busy = internal global i32 0, align 128
@unclaimed = internal global i64 0, align 128
@finished = internal global i64 0, align 128
@job_kernel = internal global ptr null, align 128
@job_buffers = internal global ptr null
@job_steps = internal global i64 0
@job_shares = internal global i64 0
@workers = internal global i64 0, align 128
@asleep = internal global [$most_threads x i32] zeroinitializer, align 128
@locks = internal global [$most_threads x ptr] zeroinitializer

define internal i1 @has_shares(i64 %range) alwaysinline {
  %first = and i64 %range, 4294967295
  %end = lshr i64 %range, 32
  %some = icmp ult i64 %first, %end
  ret i1 %some
}

define internal void @run_shares(i1 %from_front, ptr %scratch) {
  br label %look
look:
  %range = load atomic i64, ptr @unclaimed seq_cst, align 8
  %some = call i1 @has_shares(i64 %range)
  br i1 %some, label %claim, label %leave
claim:
  %change = select i1 %from_front, i64 1, i64 -4294967296
  %rest = add i64 %range, %change
  %attempt = cmpxchg ptr @unclaimed, i64 %range, i64 %rest seq_cst seq_cst
  %claimed = extractvalue {i64, i1} %attempt, 1
  br i1 %claimed, label %run, label %look
run:
  %front = and i64 %range, 4294967295
  %back = lshr i64 %rest, 32
  %share = select i1 %from_front, i64 %front, i64 %back
  %kernel = load ptr, ptr @job_kernel
  %buffers = load ptr, ptr @job_buffers
  %steps = load i64, ptr @job_steps
  %shares = load i64, ptr @job_shares
  %scaled_begin = mul i64 %steps, %share
  %scaled_end = add i64 %scaled_begin, %steps
  %begin = udiv i64 %scaled_begin, %shares
  %end = udiv i64 %scaled_end, %shares
  call void %kernel(ptr %buffers, i64 %begin, i64 %end, ptr %scratch)
  %before = atomicrmw add ptr @finished, i64 1 seq_cst
  br label %look
leave:
  ret void
}

; Runs `kernel` over `steps`, in at most `most_shares` pieces. If the pool is in use, the caller does it all.
define void @jiffy_parallel(ptr %kernel, ptr %buffers, i64 %steps, i64 %most_shares, ptr %scratch) {
  %workers = load atomic i64, ptr @workers acquire, align 8
  %has_workers = icmp ne i64 %workers, 0
  br i1 %has_workers, label %reserve, label %alone
reserve:
  %attempt = cmpxchg ptr @busy, i32 0, i32 1 acquire monotonic
  %reserved = extractvalue {i32, i1} %attempt, 1
  br i1 %reserved, label %publish, label %alone
alone:
  call void %kernel(ptr %buffers, i64 0, i64 %steps, ptr %scratch)
  ret void
publish:
  %threads = add i64 %workers, 1
  %enough = mul i64 %threads, $shares_per_thread
  %is_fewer = icmp ult i64 %most_shares, %enough
  %shares = select i1 %is_fewer, i64 %most_shares, i64 %enough
  store ptr %kernel, ptr @job_kernel
  store ptr %buffers, ptr @job_buffers
  store i64 %steps, ptr @job_steps
  store i64 %shares, ptr @job_shares
  store atomic i64 0, ptr @finished monotonic, align 8
  %range = shl i64 %shares, 32
  store atomic i64 %range, ptr @unclaimed seq_cst, align 8
  br label %check
check:
  %worker = phi i64 [0, %publish], [%next_worker, %checked]
  %flag = getelementptr i32, ptr @asleep, i64 %worker
  %was_asleep = atomicrmw xchg ptr %flag, i32 0 seq_cst
  %needs_waking = icmp ne i32 %was_asleep, 0
  br i1 %needs_waking, label %wake, label %checked
wake:
  %lock_field = getelementptr ptr, ptr @locks, i64 %worker
  %lock = load ptr, ptr %lock_field
  call void @PyThread_release_lock(ptr %lock)
  br label %checked
checked:
  %next_worker = add i64 %worker, 1
  %more_workers = icmp ult i64 %next_worker, %workers
  %more_shares = icmp ult i64 %next_worker, %shares
  %more = and i1 %more_workers, %more_shares
  br i1 %more, label %check, label %work
work:
  call void @run_shares(i1 true, ptr %scratch)
  br label %wait
wait:
  %spins = phi i64 [0, %work], [%more_spins, %spin], [0, %give_way]
  %finished = load atomic i64, ptr @finished acquire, align 8
  %is_done = icmp eq i64 %finished, %shares
  br i1 %is_done, label %done, label %spin
spin:
  call void @relax()
  %more_spins = add i64 %spins, 1
  %is_patient = icmp ult i64 %more_spins, 256
  br i1 %is_patient, label %wait, label %give_way
give_way:
  %ignored = call i32 @yield_processor()
  br label %wait
done:
  store atomic i32 0, ptr @busy release, align 4
  ret void
}

; A kernel for `jiffy_parallel`, whose steps are bytes.
define void @jiffy_copy(ptr %buffers, i64 %begin, i64 %end, ptr %scratch) {
  %target = load ptr, ptr %buffers
  %source_field = getelementptr ptr, ptr %buffers, i64 1
  %source = load ptr, ptr %source_field
  %to = getelementptr i8, ptr %target, i64 %begin
  %from = getelementptr i8, ptr %source, i64 %begin
  %size = sub i64 %end, %begin
  call void @llvm.memcpy.p0.p0.i64(ptr %to, ptr %from, i64 %size, i1 false)
  ret void
}

; Where a worker thread stays for good. Its lock starts out held, so acquiring it sleeps until someone releases it.
; `worker` is three words: its number, its lock and its scratch memory.
define void @work_forever(ptr %worker) {
start:
  %number = load i64, ptr %worker
  %second = getelementptr i64, ptr %worker, i64 1
  %lock = load ptr, ptr %second
  %third = getelementptr i64, ptr %worker, i64 2
  %scratch = load ptr, ptr %third
  %mode = call i64 @float_mode()
  %flushing = or i64 %mode, $flush_bits
  call void @set_float_mode(i64 %flushing)
  %flag = getelementptr i32, ptr @asleep, i64 %number
  %lock_field = getelementptr ptr, ptr @locks, i64 %number
  store ptr %lock, ptr %lock_field
  br label %look
look:
  %spins = phi i64 [0, %start], [%more_spins, %spin], [0, %work], [0, %sleep], [0, %cancel]
  %range = load atomic i64, ptr @unclaimed monotonic, align 8
  %some = call i1 @has_shares(i64 %range)
  br i1 %some, label %work, label %spin
work:
  call void @run_shares(i1 false, ptr %scratch)
  br label %look
spin:
  call void @relax()
  %more_spins = add i64 %spins, 1
  %is_patient = icmp ult i64 %more_spins, $spins_before_sleep
  br i1 %is_patient, label %look, label %announce
announce:
  store atomic i32 1, ptr %flag seq_cst, align 4
  %last_range = load atomic i64, ptr @unclaimed seq_cst, align 8
  %just_came = call i1 @has_shares(i64 %last_range)
  br i1 %just_came, label %cancel, label %sleep
cancel:
  %was_asleep = atomicrmw xchg ptr %flag, i32 0 seq_cst
  %is_unwoken = icmp ne i32 %was_asleep, 0
  br i1 %is_unwoken, label %look, label %sleep
sleep:
  %acquired = call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  br label %look
}

define void @set_workers(i64 %count) {
  store atomic i64 %count, ptr @workers release, align 8
  store ptr null, ptr @pool_starter
  ret void
}

; LAPACK takes locks of its own, so a fork waits until no program is inside it, and keeps them out meanwhile.
@in_lapack = internal global i64 0, align 128
@is_forking = internal global i64 0

define internal void @wait_for_zero(ptr %word) {
  br label %look
look:
  %value = load atomic i64, ptr %word seq_cst, align 8
  %is_zero = icmp eq i64 %value, 0
  br i1 %is_zero, label %done, label %give_way
give_way:
  %ignored = call i32 @yield_processor()
  br label %look
done:
  ret void
}

define void @jiffy_enter_lapack() {
  br label %try
try:
  %before = atomicrmw add ptr @in_lapack, i64 1 seq_cst
  %forking = load atomic i64, ptr @is_forking seq_cst, align 8
  %is_open = icmp eq i64 %forking, 0
  br i1 %is_open, label %done, label %back_off
back_off:
  call void @jiffy_leave_lapack()
  call void @wait_for_zero(ptr @is_forking)
  br label %try
done:
  ret void
}

define void @jiffy_leave_lapack() {
  %before = atomicrmw sub ptr @in_lapack, i64 1 seq_cst
  ret void
}

define void @close_lapack() {
  store atomic i64 1, ptr @is_forking seq_cst, align 8
  call void @wait_for_zero(ptr @in_lapack)
  ret void
}

define void @open_lapack() {
  store atomic i64 0, ptr @is_forking seq_cst, align 8
  ret void
}

; A forked child has the pool's memory but none of its threads.
define void @forget_workers(ptr %starter) {
  store ptr %starter, ptr @pool_starter
  store i64 0, ptr @workers
  store i64 0, ptr @in_lapack
  store i32 0, ptr @busy
  store i64 0, ptr @unclaimed
  store [$most_threads x i32] zeroinitializer, ptr @asleep
  ret void
}
