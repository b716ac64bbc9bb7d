"""The Infinispan server from Maven Central: a cluster of one, with REST and Hot Rod on one port."""

import secrets

from tools.servers.maven import class_path, java
from tools.servers.process import Daemon
from tools.servers.server import HOST, ProcessServer

VERSION = "15.2.5.Final"

JVM_FLAGS = [
    "-Xmx512m",
    "-XX:+UseSerialGC",
    "-XX:TieredStopAtLevel=1",
    "-XX:-UsePerfData",
    "-Djava.net.preferIPv4Stack=true",
]

# The cluster's transport stays inside the process, so nothing is sent in search of other members.
SETTINGS = """
<infinispan>
  <jgroups>
    <stack name="alone">
      <SHARED_LOOPBACK bind_addr="{host}"/><SHARED_LOOPBACK_PING/>
      <pbcast.NAKACK2/><UNICAST3/><pbcast.STABLE/><pbcast.GMS join_timeout="1"/>
    </stack>
  </jgroups>
  <cache-container name="default"><transport cluster="alone" stack="alone"/></cache-container>
  <server xmlns="urn:infinispan:server:15.2">
    <interfaces><interface name="public"><inet-address value="{host}"/></interface></interfaces>
    <socket-bindings default-interface="public" port-offset="0">
      <socket-binding name="default" port="{port}"/>
    </socket-bindings>
    <security>
      <security-realms>
        <security-realm name="default">
          <properties-realm>
            <user-properties path="users.properties" plain-text="true"/><group-properties path="groups.properties"/>
          </properties-realm>
        </security-realm>
      </security-realms>
    </security>
    <endpoints>
      <endpoint socket-binding="default" security-realm="default"><hotrod-connector/><rest-connector/></endpoint>
    </endpoints>
  </server>
</infinispan>
"""

LOGGING = """<Configuration>
  <Appenders><Console name="out"/></Appenders>
  <Loggers><Root level="info"><AppenderRef ref="out"/></Root></Loggers>
</Configuration>
"""


def jvm() -> list[str]:
    """Returns the start of a command that runs Java with the server's jars, among which is the Hot Rod client."""
    return [str(java()), *JVM_FLAGS, "-cp", class_path("infinispan", VERSION)]


class Infinispan(ProcessServer):
    """An Infinispan server. Its `url` holds the credentials."""

    _ready_text = "ISPN080001"

    def __init__(self) -> None:
        self.username, self.password = "redrive", secrets.token_hex(8)

    def _prepare(self) -> None:
        self.port = self.claim_port()
        self.url = f"infinispan://{self.username}:{self.password}@{HOST}:{self.port}"
        settings = self.folder / "conf"
        settings.mkdir()
        (settings / "infinispan.xml").write_text(SETTINGS.format(host=HOST, port=self.port))
        (settings / "users.properties").write_text(f"#$REALM_NAME=default$\n{self.username}={self.password}\n")
        (settings / "groups.properties").write_text("")
        (settings / "log4j2.xml").write_text(LOGGING)

    def _launch(self) -> Daemon:
        logging = self.folder / "conf" / "log4j2.xml"
        main = ["org.infinispan.server.Bootstrap", f"--server-root={self.folder}", f"--logging-config={logging}"]
        return Daemon([*jvm(), *main], self.folder)
