"""One module per `beam.kind`."""
