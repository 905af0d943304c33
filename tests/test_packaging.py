"""setup.cfg lists by hand what setuptools cannot find in four folders, so these keep it true."""

import configparser

from tests.support import ROOT

SETUP = configparser.ConfigParser()
SETUP.read(ROOT / "setup.cfg", encoding="utf-8")
REQUIREMENTS = [
    *SETUP["options"]["install_requires"].split(),
    *(
        r
        for extra, each in SETUP["options.extras_require"].items()
        if extra != "dev"
        for r in each.split()
    ),
]


def test_every_package_is_listed():
    folders = {path.parent for path in ROOT.glob("*/envbridge_*/**/*.py")}
    found = {".".join(folder.relative_to(ROOT).parts[1:]) for folder in folders}
    assert found == set(SETUP["options"]["packages"].split())


def test_requirements_have_only_lower_bounds_and_the_oldest_environment_pins_those():
    pins = (ROOT / ".ci/oldest.txt").read_text(encoding="utf-8").split()
    assert all(">=" in requirement and "<" not in requirement for requirement in REQUIREMENTS)
    assert sorted(pins) == sorted(r.replace(">=", "==") for r in REQUIREMENTS)
