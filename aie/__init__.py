"""The AI Engine: instruction timing, tiles and streams, kernels, and the mapping of networks."""
