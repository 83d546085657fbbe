"""Summaries of runs. The module named after a kind of beam or pipeline adds its keys with `summarise(run)`."""
