"""Workers, devices, seeds and warnings: what fits share with the rest of the process."""
