"""Tools for the micro-bunching loop: spectra, thresholds, scans, rewards and features."""
