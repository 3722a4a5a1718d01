"""The Triton kernel: `launch` -> `kernel` -> `layouts` -> `formulas`."""
