"""Small Java programs on Spring Kafka, Spring AMQP and parallel-consumer, for interoperation tests and benchmarks.

To add one, put a class in src/main/java/peers and its libraries in pom.xml. Peer.java has the conventions.
Those in src/benchmarks need JDK 25 and the pom's profile `benchmarks`; tests fetch neither.
"""

import hashlib
import os
import shutil
from pathlib import Path

from tools.servers.install import from_conda_forge, installed
from tools.servers.maven import java, run_maven

# These JVM flags suit a test, which waits for start-up. A benchmark needs the optimising compiler.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m")

_PROJECT = Path(__file__).parent
_MAIN, _BENCHMARKS = _PROJECT / "src/main/java/peers", _PROJECT / "src/benchmarks/java/peers"


def peer_command(name: str, *jvm_flags: str, **settings: object) -> list[str]:
    """The command that runs the class `peers.NAME`. The project is built into the cache folder when it has changed."""
    if (_BENCHMARKS / f"{name}.java").exists():
        jdk = from_conda_forge("openjdk", "25") / "bin"
        launcher = jdk / "java"
        target = _built([_MAIN, _BENCHMARKS], "-Pbenchmarks", f"-Dmaven.compiler.executable={jdk / 'javac'}")
    else:
        launcher, target = java(), _built([_MAIN])
    return [
        str(launcher),
        *jvm_flags,
        "-XX:-UsePerfData",
        "-Djava.net.preferIPv4Stack=true",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        *(f"-Dpeer.{key}={value}" for key, value in settings.items()),
        *("-cp", f"{target / 'classes'}{os.pathsep}{target / 'dependency' / '*'}", f"peers.{name}"),
    ]


def _built(packages: list[Path], *maven_options: str) -> Path:
    pom = _PROJECT / "pom.xml"

    def build(folder: Path) -> None:
        for package in packages:
            shutil.copytree(package, folder / _MAIN.relative_to(_PROJECT), dirs_exist_ok=True)
        run_maven(shutil.copy(pom, folder), *maven_options, "compile", "dependency:copy-dependencies")

    sources = [pom, *sorted(source for package in packages for source in package.glob("*.java"))]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    return installed(f"spring-{digest[:12]}", build) / "target"
