"""The twin behind EPICS Channel Access, and the trainer's side of that."""
