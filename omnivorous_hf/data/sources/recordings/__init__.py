"""ROS bags and videos. Their frames are chosen, paired and unpacked once, and from then on read as any files are."""

from .origins import Origin, origin_of

__all__ = ["Origin", "origin_of"]
