"""Streams through hardware that have no beam. Each module registers the `pipeline.kind` of its name."""
