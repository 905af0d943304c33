"""How fast a trainer is on four scenes that cost the game almost nothing."""
