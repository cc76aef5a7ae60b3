"""A thin layer over the CUDA driver and NVRTC. `availability` and `cache` work without either."""
