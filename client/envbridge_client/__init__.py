"""The game's side: the SDK and the mock game."""
