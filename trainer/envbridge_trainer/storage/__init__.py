"""A run's folder, which is its whole state. No torch and no pickle."""
