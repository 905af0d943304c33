"""Fuzzing harnesses for the parsers that we wrote. Run one with `python -m fuzz NAME`.

Each module has `seeds()`, which makes sound inputs, and `check(data)`, which returns whether the
parser took the data, and raises if it did anything but take or refuse it.
"""

HARNESSES = ("requests", "pngs", "side_channels", "demos", "godot", "godot_demos")
