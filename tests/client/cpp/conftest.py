import hashlib
import re
import subprocess
import tempfile
from pathlib import Path

import pytest
from filelock import FileLock

from tests.support import ROOT, require, require_tool

NOT_INSTALLED = re.compile(
    r"No CMAKE_\w+_COMPILER could be found|Could NOT find (Protobuf|ZLIB)|unable to find a build"
    r'|provided by\s+"(gRPC|box2d)"|imported target "gRPC::\w+" references'
)


def cmake(*arguments):
    command = [require_tool("cmake"), *map(str, arguments)]
    done = subprocess.run(command, capture_output=True, encoding="utf-8", check=False)
    output = done.stdout + done.stderr
    require(
        done.returncode == 0 or not NOT_INSTALLED.search(output),
        f"needs a C++ compiler, grpc++ and Box2D: {' '.join(done.stderr.split())[:300]}",
    )
    assert done.returncode == 0, output


@pytest.fixture(scope="session")
def build():
    """The SDK, its example and the probe, unoptimised, in a folder that later runs use again."""
    require_tool("protoc")
    owner = hashlib.sha256(f"{ROOT} {Path.home()}".encode()).hexdigest()[:12]
    folder = Path(tempfile.gettempdir()) / f"envbridge-cpp-{owner}"
    folder.mkdir(mode=0o700, exist_ok=True)
    with FileLock(folder / "lock"):
        cmake("-S", Path(__file__).parent, "-B", folder)
        cmake("--build", folder, "--parallel", 2)
    return folder
