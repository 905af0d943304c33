"""All that passes between acting and learning: segments one way, weights the other. No torch."""
