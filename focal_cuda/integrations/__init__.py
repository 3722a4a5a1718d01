"""Switches that put the fused loss into other libraries' models."""
