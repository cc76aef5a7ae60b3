"""What a search accepts, on the CPU and on a GPU."""

# Of sqrt(curvature) * |tangent|. Here one float32 step in the ball is half a unit of distance.
MAX_RADIUS = 16.0
MAX_ROWS = 2**32 - 1
MAX_CUDA_K = 1024
