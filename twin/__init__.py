"""A cycle-level simulator and digital twin of KINGFISHER."""
