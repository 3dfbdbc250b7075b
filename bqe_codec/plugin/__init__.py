"""The Python side of the C interface in `bqe_abi.h`."""
