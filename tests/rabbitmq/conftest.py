import pytest

from tests.rabbitmq.support import Other
from tools.servers import RabbitMQ

# Consumer time-outs are otherwise checked once a minute. The user is the client certificate's.
SET_UP = """
application:set_env(rabbit, channel_tick_interval, 200),
rabbit_auth_backend_internal:add_user(<<"client">>, crypto:strong_rand_bytes(16), <<"tests">>),
rabbit_auth_backend_internal:set_permissions(<<"client">>, <<"/">>, <<".*">>, <<".*">>, <<".*">>, <<"tests">>).
"""


class WithCertificateLogin(RabbitMQ):
    def _prepare(self):
        super()._prepare()
        (self.folder / "enabled_plugins").write_text("[rabbitmq_auth_mechanism_ssl].")


@pytest.fixture
def other(rabbitmq_url):
    other = Other(rabbitmq_url)
    yield other
    other.clean_up()


@pytest.fixture(scope="package")
def own_server():
    """For tests that restart the server or change it. They belong to the xdist group "own-rabbitmq"."""
    config = ["max_message_size = 100000", "consumer_timeout = 1000", "channel_max = 32"]
    config += ["auth_mechanisms.1 = PLAIN", "auth_mechanisms.2 = EXTERNAL", "ssl_cert_login_from = common_name"]
    config += ["deprecated_features.permit.transient_nonexcl_queues = false"]  # The default from 4.3.
    with WithCertificateLogin(config, client_certificates=True) as server:
        server.ctl("eval", SET_UP)
        yield server


@pytest.fixture
def own(own_server):
    own_server.start()
    return Other(own_server.url)
