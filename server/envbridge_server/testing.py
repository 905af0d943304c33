"""A scripted trainer for tests."""
