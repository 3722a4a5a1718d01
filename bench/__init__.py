"""Benchmarks, the machine-code report and the GPU check. Run each with `python -m`."""
