"""Point cloud frames and the files that hold them."""
