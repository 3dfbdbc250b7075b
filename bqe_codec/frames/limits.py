"""Input past these limits is refused before anything is allocated for it."""

MAX_POINTS = 64_000_000
MAX_RESTORED_POINTS = 2**24  # a frame that would have more is left as it was decoded
MAX_EXTENT = 2**20  # voxels along one axis of one frame
MAX_COORDINATE = 2**30
MAX_FRAMES = 1_000_000
