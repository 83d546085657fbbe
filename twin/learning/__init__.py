"""Training from recorded episodes."""
