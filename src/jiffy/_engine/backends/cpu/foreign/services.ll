; The caller's side of XLA's foreign function interface: the way into a handler, and the services that it may ask for.
; None of this enters Python, where a Ctrl-C could cut a service short and leave the handler with nonsense.
; `services.py` appends a function for each service that is refused.

declare ptr @PyMem_RawMalloc(i64)
declare void @PyMem_RawFree(ptr)
declare ptr @PyThread_allocate_lock()
declare i32 @PyThread_acquire_lock(ptr, i32)
declare void @PyThread_release_lock(ptr)
declare void @PyThread_free_lock(ptr)
declare i64 @strlen(ptr)
declare void @llvm.memcpy.p0.p0.i64(ptr, ptr, i64, i1)

; XLA's structs each start with their size and a list of extensions.
%Buffer = type { i64, ptr, i32, ptr, i64, ptr }                 ; dtype, data, rank, dimensions
%Buffers = type { i64, ptr, i64, ptr, ptr }                     ; count, kinds, buffers
%Frame = type { i64, ptr, ptr, ptr, i32, %Buffers, %Buffers, [6 x ptr], ptr } ; api, context, stage, ..., future
%Request = type { i64, ptr, ptr, ptr, ptr, ptr }                ; A service's arguments, each in a word.

; These are jiffy's own. `sites.py` fills in the first two.
; A site has the counts of operands, results and aliases; the aliases; a handler or null for each stage; a model frame,
; or an untyped handler's text; the model buffers; the calling convention's version; and the length of that text.
%Site = type { i64, i64, i64, ptr, [4 x ptr], ptr, ptr, i64, i64 }
%Alias = type { i64, i64, i64 }                                 ; operand, result, bytes
%Context = type { ptr, i64 }                                    ; the state, and its type's number
%Future = type { ptr, ptr }                                     ; a lock that is held until it is set, and an error

; An error is a word for its code, and then its message.
define internal ptr @new_error(i32 %code, ptr %message) {
  %length = call i64 @strlen(ptr %message)
  %text_size = add i64 %length, 1
  %size = add i64 %text_size, 8
  %error = call ptr @PyMem_RawMalloc(i64 %size)
  store i32 %code, ptr %error
  %text = getelementptr i8, ptr %error, i64 8
  call void @llvm.memcpy.p0.p0.i64(ptr %text, ptr %message, i64 %text_size, i1 false)
  ret ptr %error
}

define internal ptr @argument(ptr %request, i64 %position) {
  %first = getelementptr %Request, ptr %request, i64 0, i32 2
  %field = getelementptr ptr, ptr %first, i64 %position
  %value = load ptr, ptr %field
  ret ptr %value
}

define ptr @Error_Create(ptr %request) {
  %nothing = alloca i8
  store i8 0, ptr %nothing
  %given = call ptr @argument(ptr %request, i64 0)
  %is_missing = icmp eq ptr %given, null
  %message = select i1 %is_missing, ptr %nothing, ptr %given
  %code_field = getelementptr %Request, ptr %request, i64 0, i32 3
  %code = load i32, ptr %code_field
  %error = call ptr @new_error(i32 %code, ptr %message)
  ret ptr %error
}

define void @Error_GetMessage(ptr %request) {
  %error = call ptr @argument(ptr %request, i64 0)
  %text = getelementptr i8, ptr %error, i64 8
  %answer = getelementptr %Request, ptr %request, i64 0, i32 3
  store ptr %text, ptr %answer
  ret void
}

define void @Error_Destroy(ptr %request) {
  %error = call ptr @argument(ptr %request, i64 0)
  call void @PyMem_RawFree(ptr %error)
  ret void
}

; Only the first stage has state. Before version 0.3 a request named no stage, and had an address in this place.
define internal i1 @is_of_first_stage(ptr %request) {
  %field = getelementptr %Request, ptr %request, i64 0, i32 3
  %stage = load i32, ptr %field
  %is_first = icmp eq i32 %stage, 0
  ret i1 %is_first
}

define ptr @State_Set(ptr %request) {
  %is_first = call i1 @is_of_first_stage(ptr %request)
  br i1 %is_first, label %set, label %refuse
set:
  %context = call ptr @argument(ptr %request, i64 0)
  %type = call ptr @argument(ptr %request, i64 2)
  %state = call ptr @argument(ptr %request, i64 3)
  %number = load i64, ptr %type
  %number_field = getelementptr %Context, ptr %context, i64 0, i32 1
  store ptr %state, ptr %context
  store i64 %number, ptr %number_field
  ret ptr null
refuse:
  %error = call ptr @other_state(ptr null)
  ret ptr %error
}

define ptr @State_Get(ptr %request) {
  %is_first = call i1 @is_of_first_stage(ptr %request)
  br i1 %is_first, label %look, label %refuse
look:
  %context = call ptr @argument(ptr %request, i64 0)
  %type = call ptr @argument(ptr %request, i64 2)
  %wanted = load i64, ptr %type
  %number_field = getelementptr %Context, ptr %context, i64 0, i32 1
  %number = load i64, ptr %number_field
  %state = load ptr, ptr %context
  %matches = icmp eq i64 %number, %wanted
  %exists = icmp ne ptr %state, null
  %is_found = and i1 %matches, %exists
  br i1 %is_found, label %found, label %missing
found:
  %answer = getelementptr %Request, ptr %request, i64 0, i32 5
  store ptr %state, ptr %answer
  ret ptr null
missing:
  %absence = call ptr @missing_state(ptr null)
  ret ptr %absence
refuse:
  %error = call ptr @other_state(ptr null)
  ret ptr %error
}

; The pool that a handler sees is the calling thread.
define ptr @ThreadPool_Schedule(ptr %request) {
  %task = call ptr @argument(ptr %request, i64 1)
  %data = call ptr @argument(ptr %request, i64 2)
  call void %task(ptr %data)
  ret ptr null
}

define ptr @ThreadPool_NumThreads(ptr %request) {
  %answer = call ptr @argument(ptr %request, i64 1)
  store i64 1, ptr %answer
  ret ptr null
}

define ptr @Future_Create(ptr %request) {
  %future = call ptr @PyMem_RawMalloc(i64 16)
  %lock = call ptr @PyThread_allocate_lock()
  %held = call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  %error_field = getelementptr %Future, ptr %future, i64 0, i32 1
  store ptr %lock, ptr %future
  store ptr null, ptr %error_field
  %answer = getelementptr %Request, ptr %request, i64 0, i32 2
  store ptr %future, ptr %answer
  ret ptr null
}

define ptr @Future_SetAvailable(ptr %request) {
  %future = call ptr @argument(ptr %request, i64 0)
  %lock = load ptr, ptr %future
  call void @PyThread_release_lock(ptr %lock)
  ret ptr null
}

define ptr @Future_SetError(ptr %request) {
  %future = call ptr @argument(ptr %request, i64 0)
  %error = call ptr @argument(ptr %request, i64 1)
  %error_field = getelementptr %Future, ptr %future, i64 0, i32 1
  store ptr %error, ptr %error_field
  %nothing = call ptr @Future_SetAvailable(ptr %request)
  ret ptr null
}

; Calls a handler, waits for any work that it has left running, and gives its error or null.
define ptr @run_stage(ptr %handler, ptr %frame) {
  %future_field = getelementptr %Frame, ptr %frame, i64 0, i32 8
  store ptr null, ptr %future_field
  %error = call ptr %handler(ptr %frame)
  %future = load ptr, ptr %future_field
  %has_failed = icmp ne ptr %error, null
  %has_ended = icmp eq ptr %future, null
  %is_done = or i1 %has_failed, %has_ended
  br i1 %is_done, label %done, label %wait
wait:
  %lock = load ptr, ptr %future
  %held = call i32 @PyThread_acquire_lock(ptr %lock, i32 1)
  call void @PyThread_release_lock(ptr %lock)
  call void @PyThread_free_lock(ptr %lock)
  %error_field = getelementptr %Future, ptr %future, i64 0, i32 1
  %late_error = load ptr, ptr %error_field
  call void @PyMem_RawFree(ptr %future)
  ret ptr %late_error
done:
  ret ptr %error
}

; Each aliased operand is copied to its result, which then stands in for it.
define internal void @move_aliased(ptr %site, ptr %data) {
entry:
  %count_field = getelementptr %Site, ptr %site, i64 0, i32 2
  %aliases_field = getelementptr %Site, ptr %site, i64 0, i32 3
  %count = load i64, ptr %count_field
  %aliases = load ptr, ptr %aliases_field
  br label %test
test:
  %n = phi i64 [0, %entry], [%next, %move]
  %has_more = icmp ult i64 %n, %count
  br i1 %has_more, label %move, label %done
move:
  %place = getelementptr %Alias, ptr %aliases, i64 %n
  %alias = load %Alias, ptr %place
  %operand = extractvalue %Alias %alias, 0
  %result = extractvalue %Alias %alias, 1
  %bytes = extractvalue %Alias %alias, 2
  %source_field = getelementptr ptr, ptr %data, i64 %operand
  %target_field = getelementptr ptr, ptr %data, i64 %result
  %source = load ptr, ptr %source_field
  %target = load ptr, ptr %target_field
  call void @llvm.memcpy.p0.p0.i64(ptr %target, ptr %source, i64 %bytes, i1 false)
  store ptr %target, ptr %source_field
  %next = add i64 %n, 1
  br label %test
done:
  ret void
}

; The site's frame and buffers are copied to the stack, because several threads may be running it.
define internal ptr @call_typed(ptr %site, ptr %data, i64 %operands, i64 %results) {
entry:
  %count = add i64 %operands, %results
  %frame = alloca %Frame
  %buffers = alloca %Buffer, i64 %count
  %list = alloca ptr, i64 %count
  %frame_field = getelementptr %Site, ptr %site, i64 0, i32 5
  %buffers_field = getelementptr %Site, ptr %site, i64 0, i32 6
  %model_frame = load ptr, ptr %frame_field
  %model_buffers = load ptr, ptr %buffers_field
  %frame_value = load %Frame, ptr %model_frame
  store %Frame %frame_value, ptr %frame
  %operands_field = getelementptr %Frame, ptr %frame, i64 0, i32 5, i32 4
  %results_field = getelementptr %Frame, ptr %frame, i64 0, i32 6, i32 4
  %stage_field = getelementptr %Frame, ptr %frame, i64 0, i32 4
  %result_list = getelementptr ptr, ptr %list, i64 %operands
  store ptr %list, ptr %operands_field
  store ptr %result_list, ptr %results_field
  br label %test
test:
  %n = phi i64 [0, %entry], [%next, %fill]
  %has_more = icmp ult i64 %n, %count
  br i1 %has_more, label %fill, label %stages
fill:
  %model = getelementptr %Buffer, ptr %model_buffers, i64 %n
  %buffer = getelementptr %Buffer, ptr %buffers, i64 %n
  %data_field = getelementptr ptr, ptr %data, i64 %n
  %entry_field = getelementptr ptr, ptr %list, i64 %n
  %empty = load %Buffer, ptr %model
  %address = load ptr, ptr %data_field
  %filled = insertvalue %Buffer %empty, ptr %address, 3
  store %Buffer %filled, ptr %buffer
  store ptr %buffer, ptr %entry_field
  %next = add i64 %n, 1
  br label %test
stages:
  %stage = phi i32 [1, %test], [%next_stage, %advance]
  %handler_field = getelementptr %Site, ptr %site, i64 0, i32 4, i32 %stage
  %handler = load ptr, ptr %handler_field
  %is_absent = icmp eq ptr %handler, null
  br i1 %is_absent, label %advance, label %run
run:
  store i32 %stage, ptr %stage_field
  %error = call ptr @run_stage(ptr %handler, ptr %frame)
  %has_failed = icmp ne ptr %error, null
  br i1 %has_failed, label %failed, label %advance
advance:
  %next_stage = add i32 %stage, 1
  %is_last = icmp eq i32 %stage, 3
  br i1 %is_last, label %done, label %stages
failed:
  ret ptr %error
done:
  ret ptr null
}

; Version 1 takes (result or results, operands). Version 2 adds a status, and version 3 a text and its length before it.
; A status is a C++ optional string: all zeros until the handler fails, and after that in a layout that is not ours.
define internal ptr @call_untyped(ptr %site, ptr %data, i64 %operands, i64 %results, i64 %version) {
  %status = alloca i512, align 16
  store i512 0, ptr %status, align 16
  %handler_field = getelementptr %Site, ptr %site, i64 0, i32 4, i32 3
  %text_field = getelementptr %Site, ptr %site, i64 0, i32 5
  %length_field = getelementptr %Site, ptr %site, i64 0, i32 8
  %handler = load ptr, ptr %handler_field
  %text = load ptr, ptr %text_field
  %length = load i64, ptr %length_field
  %list = getelementptr ptr, ptr %data, i64 %operands
  %is_single = icmp eq i64 %results, 1
  %first_field = select i1 %is_single, ptr %list, ptr %site
  %first = load ptr, ptr %first_field
  %out = select i1 %is_single, ptr %first, ptr %list
  %has_text = icmp eq i64 %version, 3
  %third = select i1 %has_text, ptr %text, ptr %status
  call void %handler(ptr %out, ptr %data, ptr %third, i64 %length, ptr %status)
  %bits = load i512, ptr %status, align 16
  %is_clear = icmp eq i512 %bits, 0
  br i1 %is_clear, label %done, label %failed
failed:
  %error = call ptr @failed_status(ptr null)
  ret ptr %error
done:
  ret ptr null
}

; It has a kernel's signature. The pointers are a site, the operands and the results. The first becomes an error or null.
define void @invoke(ptr %pointers, i64 %start, i64 %stop, ptr %scratch) {
  %site = load ptr, ptr %pointers
  %data = getelementptr ptr, ptr %pointers, i64 1
  %results_field = getelementptr %Site, ptr %site, i64 0, i32 1
  %version_field = getelementptr %Site, ptr %site, i64 0, i32 7
  %operands = load i64, ptr %site
  %results = load i64, ptr %results_field
  %version = load i64, ptr %version_field
  call void @move_aliased(ptr %site, ptr %data)
  %is_typed = icmp eq i64 %version, 4
  br i1 %is_typed, label %typed, label %untyped
typed:
  %error = call ptr @call_typed(ptr %site, ptr %data, i64 %operands, i64 %results)
  store ptr %error, ptr %pointers
  ret void
untyped:
  %failure = call ptr @call_untyped(ptr %site, ptr %data, i64 %operands, i64 %results, i64 %version)
  store ptr %failure, ptr %pointers
  ret void
}
