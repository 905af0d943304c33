"""Compiles C# with the .NET SDK's compiler alone, so with no project file and no NuGet."""

import json
import os
import re
import subprocess
from collections.abc import Iterable
from pathlib import Path

_QUIET = {
    "DOTNET_CLI_TELEMETRY_OPTOUT": "1",
    "DOTNET_EnableDiagnostics": "0",
    "DOTNET_SYSTEM_GLOBALIZATION_INVARIANT": "1",  # so that it needs no ICU
}
_STANDARD = "packs/NETStandard.Library.Ref/2.1.0/ref/netstandard2.1/netstandard.dll"


class Dotnet:
    """Raises FileNotFoundError without an SDK that has .NET Standard 2.1, as SDK 8 does."""

    def __init__(self) -> None:
        sdks = re.findall(r"^(\d+)(\S+) \[(.+)\]$", self.run("--list-sdks"), re.MULTILINE)
        if not sdks or not (Path(sdks[-1][2]).parent / _STANDARD).is_file():
            raise FileNotFoundError("needs the .NET 8 SDK, for its .NET Standard 2.1")
        self._major, rest, folder = sdks[-1]
        self._compiler = Path(folder, self._major + rest, "Roslyn/bincore/csc.dll")
        self._standard = Path(folder).parent / _STANDARD

    def compile(self, program: Path, sources: Iterable[Path], *flags: str) -> None:
        """As C# 9 against .NET Standard 2.1 only, which is what Unity does. Warnings are errors."""
        language = ["-langversion:9", "-nostdlib", f"-reference:{self._standard}"]
        checks = ["-nologo", "-optimize", "-warn:9999", "-warnaserror", *flags]
        self.run(self._compiler, *language, *checks, f"-out:{program}", *sources)
        framework = {"name": "Microsoft.NETCore.App", "version": f"{self._major}.0.0"}
        options = json.dumps({"runtimeOptions": {"framework": framework}})
        program.with_suffix(".runtimeconfig.json").write_text(options, encoding="utf-8")

    def run(self, *arguments: object) -> str:
        done = subprocess.run(
            ["dotnet", *map(str, arguments)],
            env=os.environ | _QUIET,
            capture_output=True,
            encoding="utf-8",
            check=False,
            timeout=240,
        )
        if done.returncode:
            raise RuntimeError(done.stdout + done.stderr)
        return done.stdout
