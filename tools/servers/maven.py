"""Java programs from Maven Central."""

import os
import shutil
from pathlib import Path

from tools.servers.install import installed, program
from tools.servers.process import output_of


def java() -> Path:
    """Returns the path of `java`, which is installed if need be."""
    return program("java", "openjdk", "21")


def run_maven(pom: Path | str, *arguments: str) -> None:
    """Runs Maven on a project file."""
    output_of(
        [program("mvn", "maven", "3"), "--batch-mode", "--quiet", "--file", pom, *arguments],
        env=os.environ | {"PATH": f"{os.environ['PATH']}{os.pathsep}{java().parent}"},
    )


def class_path(name: str, version: str) -> str:
    """Installs the jars that `NAME-pom.xml` lists, with its property `NAME.version` set."""

    def fetch(folder: Path) -> None:
        pom = shutil.copy(Path(__file__).with_name(f"{name}-pom.xml"), folder)
        run_maven(
            pom,
            "org.apache.maven.plugins:maven-dependency-plugin:3.8.1:copy-dependencies",
            f"-D{name}.version={version}",
            "-DincludeScope=runtime",
            f"-DoutputDirectory={folder}",
        )

    return str(installed(f"{name}-{version}", fetch) / "*")
