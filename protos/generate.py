"""Regenerates envbridge_protos/generated from the .proto files beside this script.

Needs the grpcio-tools version named below, in an environment of its own: code from a newer
protoc refuses to load on the oldest protobuf that envbridge supports.
"""

import argparse
import re
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

GRPCIO_TOOLS = "1.66.2"
PROTOS = Path(__file__).resolve().parent
GENERATED = PROTOS / "envbridge_protos" / "generated"
PACKAGE_DOCSTRING = '"""Made by protos/generate.py from the .proto files. Do not edit."""\n'


def compile_protos() -> dict[str, str]:
    """The text that each generated file should have, by its name."""
    sources = sorted(path.name for path in PROTOS.glob("*.proto"))
    files = {"__init__.py": PACKAGE_DOCSTRING}
    with tempfile.TemporaryDirectory() as folder:
        outputs = [f"--python_out={folder}", f"--pyi_out={folder}"]
        protoc = [sys.executable, "-m", "grpc_tools.protoc", "-I.", *outputs, *sources]
        if subprocess.run(protoc, cwd=PROTOS, check=False).returncode:
            sys.exit("protoc failed: fix the errors above.")
        for path in Path(folder).iterdir():
            files[path.name] = fit_into_package(path.read_text(encoding="utf-8"), path.suffix)
    return files


def fit_into_package(text: str, suffix: str) -> str:
    """protoc writes top-level modules, and stubs that mypy's strict mode objects to."""
    text = re.sub(r"^import (\w+_pb2) as ", r"from . import \1 as ", text, flags=re.MULTILINE)
    # Pickle finds a message's class by this module name.
    text = re.sub(r"(DESCRIPTOR, ')(\w+_pb2')", r"\1envbridge_protos.generated.\2", text)
    return "# mypy: ignore-errors\n" + text if suffix == ".pyi" else text


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--check", action="store_true", help="change nothing; fail if stale")
    check = parser.parse_args().check
    if [found.version for found in metadata.distributions(name="grpcio-tools")] != [GRPCIO_TOOLS]:
        sys.exit(f"Run this in an environment of its own with grpcio-tools=={GRPCIO_TOOLS}.")

    wanted = compile_protos()
    present = {path.name: path.read_text(encoding="utf-8") for path in GENERATED.glob("*.py*")}
    stale = sorted(name for name in wanted | present if wanted.get(name) != present.get(name))
    if check and stale:
        sys.exit(f"Out of date: {', '.join(stale)}. Run protos/generate.py and commit the result.")
    for name in stale:
        if name in wanted:
            GENERATED.mkdir(exist_ok=True)
            (GENERATED / name).write_text(wanted[name], encoding="utf-8", newline="\n")
        else:
            (GENERATED / name).unlink()


if __name__ == "__main__":
    main()
