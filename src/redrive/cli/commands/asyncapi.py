"""`redrive asyncapi`."""

from typing import Annotated

import msgspec
from cyclopts import Parameter

from redrive.asyncapi.document import build_document
from redrive.cli.parameters import TargetName
from redrive.cli.target import app_of, load_service
from redrive.service import ServiceOptions

_Version = Annotated[str, Parameter(metavar="VERSION", help="The version of your API, for the document's info.")]


def asyncapi(target: TargetName, /, *, api_version: _Version = "0.1.0") -> None:
    """Write an AsyncAPI 3 document of what an app consumes, as JSON. It makes no connection."""
    app = app_of(load_service(target, ServiceOptions(None)), target)
    document = build_document(app.name, api_version, app.consumers)
    print(msgspec.json.format(msgspec.json.encode(document)).decode())
