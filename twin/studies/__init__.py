"""Answers drawn from many runs: checks, margins, FIFO sizes and sweeps."""

PAGE_BUDGET_S = 60.0
"""What the go/no-go page spends on further runs, unless told otherwise."""
