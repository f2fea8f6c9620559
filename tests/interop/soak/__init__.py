"""Faults against real processes, and the checker that judges what clients saw."""
