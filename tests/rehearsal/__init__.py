"""The CUDA path without a GPU: `python -m tests.rehearsal MODULE [ARGUMENTS]` runs a module with a pretend cuda:0.

torch gets a CUDA backend in host memory (backend.cpp), and the kernels get a stand-in for the driver (driver.cpp),
which runs their device code on the host. Nothing in the product is replaced. No time measured here is a GPU's.
"""
