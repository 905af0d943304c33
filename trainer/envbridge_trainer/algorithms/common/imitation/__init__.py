"""Learning from recorded demonstrations: cloning beside an algorithm, or with no game at all."""
