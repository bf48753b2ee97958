"""What runs on the machine with the GPU. It may use Python 3.10, NumPy and what it measures."""
