"""ROS 1 and ROS 2 bags: their containers, messages, topics and calibration."""
