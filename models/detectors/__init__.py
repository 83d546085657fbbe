"""One module per `detector.kind`."""
