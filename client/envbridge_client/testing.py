"""A mock game for tests."""
