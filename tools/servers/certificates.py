"""A throw-away certificate authority, with a server and a client certificate, as PEM files."""

from pathlib import Path

import trustme
from cryptography.hazmat.primitives import serialization

from tools.servers.server import HOST


class Certificates:
    """The PEM files of a new authority, a server and a client.

    The server's certificate names 127.0.0.1 alone, so a client that checks names refuses `localhost`.
    """

    def __init__(self, folder: Path) -> None:
        authority = trustme.CA()
        self.ca = folder / "ca.pem"
        authority.cert_pem.write_to_path(self.ca)
        self.server_cert, self.server_key = _write(authority.issue_cert(HOST), folder / "server")
        self.client_cert, self.client_key = _write(
            authority.issue_cert("client", common_name="client"), folder / "client"
        )


def _write(leaf: trustme.LeafCert, stem: Path) -> tuple[Path, Path]:
    cert, key = stem.with_suffix(".pem"), stem.with_suffix(".key")
    leaf.cert_chain_pems[0].write_to_path(cert)
    # Kafka reads keys only in PKCS #8 form.
    key.write_bytes(
        serialization.load_pem_private_key(leaf.private_key_pem.bytes(), None).private_bytes(
            serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
        )
    )
    return cert, key
