"""Makes the Python wheel and the conda package."""
