"""What kernels run on: Numba, its vectors and threads, and CUDA graphs."""
