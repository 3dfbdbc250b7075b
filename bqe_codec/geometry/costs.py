"""Multiply-accumulates of the geometry's steps, from their formulas."""

RECOLOURING_MACS = 8 * 4  # for a voxel: eight corners' Y, Cb, Cr and weight
MOTION_MACS = 95  # for a node in one iteration: its eight corners, and two rows of the normal equations
