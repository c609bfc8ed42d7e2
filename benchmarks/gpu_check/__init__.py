"""`make gpu-check`: the proof that Ridgetune works on this host's NVIDIA card. See docs/gpu.md."""
