"""One source for the CPU and CUDA, and the memory and threads that it runs on."""
