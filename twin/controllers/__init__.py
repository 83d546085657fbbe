"""One module per `controller.kind`."""
