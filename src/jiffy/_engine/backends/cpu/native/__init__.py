"""What compiled code runs on: the processor, the linker, threads and memory."""
