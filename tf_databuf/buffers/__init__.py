"""Checkpointable ring buffers: uniform, prioritized, and of trajectories."""

from tf_databuf.buffers.prioritized import PrioritizedBuffer
from tf_databuf.buffers.rate_limit import RateLimit
from tf_databuf.buffers.trajectory import TrajectoryBuffer
from tf_databuf.buffers.uniform import DataBuffer

__all__ = ["DataBuffer", "PrioritizedBuffer", "RateLimit", "TrajectoryBuffer"]
