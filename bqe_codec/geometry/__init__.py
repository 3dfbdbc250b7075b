"""Octree, motion and recolouring, in integer arithmetic that gives the same bits everywhere."""
