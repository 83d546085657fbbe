"""Answers drawn from many runs: checks, margins, FIFO sizes and sweeps."""
