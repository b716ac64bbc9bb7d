import tempfile
from pathlib import Path

import pytest

from tests.packaging.installs import ROOT, Install, uv
from tests.packaging.stack import Stack
from tools.servers import RabbitMQ


@pytest.fixture(scope="session")
def dist(tmp_path_factory):
    """As for a release, the wheel is built from the source package."""
    folder = tmp_path_factory.mktemp("dist")
    uv("build", "--out-dir", folder, ROOT)
    return folder


@pytest.fixture(scope="session")
def wheel(dist):
    return next(dist.glob("*.whl"))


@pytest.fixture(scope="session")
def sdist(dist):
    return next(dist.glob("*.tar.gz"))


@pytest.fixture
def install():
    # Another user cannot enter pytest's own folders.
    with tempfile.TemporaryDirectory(prefix="redrive-install-") as folder:
        Path(folder).chmod(0o755)
        yield Install(Path(folder))


@pytest.fixture(scope="session")
def own_rabbitmq():
    """respondent-data's exchange has a fixed name, which its own tests use on the shared server."""
    with RabbitMQ() as server:
        yield server


@pytest.fixture
def stack(install, kafka_url, own_rabbitmq, postgres_database):
    return Stack(install, kafka_url, own_rabbitmq, postgres_database)
