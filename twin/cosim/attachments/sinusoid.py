"""Sinusoids are a setting of the proportional controller's core."""

from twin.cosim.attachments.proportional import attach

__all__ = ["attach"]
