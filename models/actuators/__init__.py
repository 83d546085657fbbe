"""One module per `actuator.kind`."""
