import pytest

from tests.rabbitmq.support import Other
from tools.servers import RabbitMQ


@pytest.fixture
def other(rabbitmq_url):
    other = Other(rabbitmq_url)
    yield other
    other.clean_up()


@pytest.fixture(scope="package")
def own_server():
    """For tests that restart the server or change it. They belong to the xdist group "own-rabbitmq"."""
    config = ["max_message_size = 100000", "consumer_timeout = 1000"]
    with RabbitMQ(config, client_certificates=True) as server:
        # Consumer time-outs are otherwise checked once a minute.
        server.ctl("eval", "application:set_env(rabbit, channel_tick_interval, 200).")
        yield server


@pytest.fixture
def own(own_server):
    own_server.start()
    return Other(own_server.url)
