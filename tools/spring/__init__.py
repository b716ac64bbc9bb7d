"""Small Java programs on Spring Kafka and Spring AMQP, for interoperation tests and as benchmark peers.

To add one, put a class in src/main/java/peers and its libraries in pom.xml. Peer.java has the conventions.
"""

import hashlib
import os
import shutil
from pathlib import Path

from tools.servers.install import installed
from tools.servers.maven import java, run_maven

# For a test, which waits for start-up. A benchmark needs the optimising compiler.
QUICK_START = ("-XX:TieredStopAtLevel=1", "-XX:+UseSerialGC", "-Xmx256m")

_PROJECT = Path(__file__).parent


def peer_command(name: str, *jvm_flags: str, **settings: object) -> list[str]:
    """The command that runs the class `peers.NAME`. The project is built into the cache folder when it has changed."""
    sources = [_PROJECT / "pom.xml", *sorted(_PROJECT.glob("src/**/*.java"))]
    digest = hashlib.sha256(b"".join(source.read_bytes() for source in sources)).hexdigest()
    target = installed(f"spring-{digest[:12]}", _build) / "target"
    return [
        str(java()),
        *jvm_flags,
        "-XX:-UsePerfData",
        "-Djava.net.preferIPv4Stack=true",
        "-Dorg.slf4j.simpleLogger.defaultLogLevel=warn",
        *(f"-Dpeer.{key}={value}" for key, value in settings.items()),
        *("-cp", f"{target / 'classes'}{os.pathsep}{target / 'dependency' / '*'}", f"peers.{name}"),
    ]


def _build(folder: Path) -> None:
    shutil.copytree(_PROJECT / "src", folder / "src")
    run_maven(shutil.copy(_PROJECT / "pom.xml", folder), "compile", "dependency:copy-dependencies")
