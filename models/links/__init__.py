"""One module per `link.kind`."""
