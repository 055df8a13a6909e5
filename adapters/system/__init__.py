"""The machine: its CPUs, devices, threads and free memory."""
