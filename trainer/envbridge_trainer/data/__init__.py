"""The values that pass between acting and learning: segments, weights and credits. No torch."""
