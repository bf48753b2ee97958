"""./dev counts: what decides the speed of the H100 kernels, and can be counted without a card."""
