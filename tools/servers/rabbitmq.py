"""RabbitMQ from conda-forge: a single node, or a cluster of three."""

import os
import secrets
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from tools.servers.certificates import Certificates
from tools.servers.install import from_conda_forge
from tools.servers.process import Daemon, output_of
from tools.servers.server import HOST, ProcessServer, Server, in_parallel

VERSION = "4.2"

# For every Erlang program, rabbitmqctl included: no busy waiting, no stray epmd, and distribution on loopback only.
ERLANG_FLAGS = "+sbwt none +sbwtdcpu none +sbwtdio none -start_epmd false -kernel inet_dist_use_interface {127,0,0,1}"


def _prefix() -> Path:
    return from_conda_forge("rabbitmq-server", VERSION)


class _Network(ProcessServer):
    """What the nodes of a cluster share: an epmd through which they find each other, a cookie and a first user."""

    _ready_text = "epmd running"

    def _prepare(self) -> None:
        self.port = self.claim_port()
        self.password = f"pw{secrets.token_hex(8)}"
        # Erlang reads its cookie from HOME. Nodes that start together would each write their own.
        cookie = self.folder / ".erlang.cookie"
        cookie.write_text(secrets.token_hex(16))
        cookie.chmod(0o400)
        self.environment = {
            "PATH": f"{_prefix() / 'bin'}{os.pathsep}{os.defpath}",
            "HOME": str(self.folder),
            "LANG": "C.UTF-8",
            "ERL_AFLAGS": ERLANG_FLAGS,
            "ERL_EPMD_ADDRESS": HOST,
            "ERL_EPMD_PORT": str(self.port),
        }

    def _launch(self) -> Daemon:
        return Daemon([_prefix() / "bin" / "epmd", "-d"], self.folder, env=self.environment)


class RabbitMQ(ProcessServer):
    """A RabbitMQ node. `config` adds lines to rabbitmq.conf, and the user in `url` is an administrator.

    `tls` adds a listener at `tls_url`, signed by `certificates.ca`. With `client_certificates` as well, that listener
    demands `certificates.client_cert` and `certificates.client_key`.
    """

    password: str
    tls_url: str
    certificates: Certificates

    username = "redrive"
    name = "rabbit@localhost"

    _ready_text = "Server startup complete"
    _network: _Network | None = None

    def __init__(self, config: Sequence[str] = (), *, tls: bool = False, client_certificates: bool = False) -> None:
        self._config = list(config)
        self._tls = tls or client_certificates
        self._client_certificates = client_certificates

    def ctl(self, *arguments: str) -> str:
        """Run rabbitmqctl on this node and return its output. Raises ServerError if it fails."""
        return output_of([self._sbin / "rabbitmqctl", "--quiet", *arguments], env=self._environment, cwd=self.folder)

    def _prepare(self) -> None:
        self._sbin = _prefix() / "lib" / "rabbitmq" / "sbin"
        network = self._network or self._cleanup.enter_context(_Network())
        self.password = network.password
        self.port = self.claim_port()
        self.url = self._url("amqp", self.port)
        config = [
            f"listeners.tcp.1 = {HOST}:{self.port}",
            f"distribution.listener.interface = {HOST}",
            f"default_user = {self.username}",
            f"default_pass = {self.password}",
            *(self._prepare_tls() if self._tls else []),
            *self._config,
        ]
        (self.folder / "rabbitmq.conf").write_text("\n".join(config) + "\n")
        (self.folder / "enabled_plugins").write_text("[rabbitmq_consistent_hash_exchange].")  # For partitions.
        self._environment = network.environment | {
            "RABBITMQ_NODENAME": self.name,
            "RABBITMQ_DIST_PORT": str(self.claim_port()),
            "RABBITMQ_CONFIG_FILE": str(self.folder / "rabbitmq.conf"),
            "RABBITMQ_CONF_ENV_FILE": str(self.folder / "rabbitmq-env.conf"),
            "RABBITMQ_ENABLED_PLUGINS_FILE": str(self.folder / "enabled_plugins"),
            "RABBITMQ_MNESIA_BASE": str(self.folder / "data"),
            "RABBITMQ_LOG_BASE": str(self.folder),
            "RABBITMQ_LOGS": "-",
            "RUNNING_UNDER_SYSTEMD": "1",  # The start script then becomes the server, so our signals reach it.
        }

    def _prepare_tls(self) -> list[str]:
        self.certificates = Certificates(self.folder)
        port = self.claim_port()
        self.tls_url = self._url("amqps", port)
        return [
            f"listeners.ssl.1 = {HOST}:{port}",
            f"ssl_options.cacertfile = {self.certificates.ca}",
            f"ssl_options.certfile = {self.certificates.server_cert}",
            f"ssl_options.keyfile = {self.certificates.server_key}",
            "ssl_options.verify = verify_peer",
            f"ssl_options.fail_if_no_peer_cert = {str(self._client_certificates).lower()}",
        ]

    def _url(self, scheme: str, port: int) -> str:
        return f"{scheme}://{self.username}:{self.password}@{HOST}:{port}/"

    def _launch(self) -> Daemon:
        return Daemon([self._sbin / "rabbitmq-server"], self.folder, env=self._environment)


class _ClusterNode(RabbitMQ):
    def __init__(self, name: str, network: _Network, config: Sequence[str]) -> None:
        super().__init__(config)
        self.name = name
        self._network = network


class RabbitMQCluster(Server):
    """Three nodes, all named in `url`. Each of `nodes` can be stopped, killed and started while two others run."""

    nodes: list[RabbitMQ]

    def __init__(self, config: Sequence[str] = ()) -> None:
        self._config = list(config)

    def start(self) -> None:
        """Start every node that is not running."""
        in_parallel(node.start for node in self.nodes)  # A node is not ready until a majority is up.

    def stop(self) -> None:
        """Shut every node down cleanly."""
        in_parallel(node.stop for node in self.nodes)

    def kill(self) -> None:
        """End every node at once, as in a crash."""
        in_parallel(node.kill for node in self.nodes)

    def ctl(self, *arguments: str) -> str:
        """Run rabbitmqctl on the first running node."""
        return next((node for node in self.nodes if node.pid), self.nodes[0]).ctl(*arguments)

    def _prepare(self) -> None:
        network = self._cleanup.enter_context(_Network())
        names = [f"rabbit{number}@localhost" for number in (1, 2, 3)]
        config = [
            "cluster_formation.peer_discovery_backend = classic_config",
            *(f"cluster_formation.classic_config.nodes.{index} = {name}" for index, name in enumerate(names, 1)),
            *self._config,
        ]
        self.nodes = [_ClusterNode(name, network, config) for name in names]
        in_parallel(partial(self._cleanup.enter_context, node) for node in self.nodes)
        hosts = ",".join(f"{HOST}:{node.port}" for node in self.nodes)
        self.url = f"amqp://{RabbitMQ.username}:{network.password}@{hosts}/"
