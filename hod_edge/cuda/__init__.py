"""A thin layer over the CUDA driver and NVRTC. `choice` and `cache` work without either."""
