from tests.cli.conftest import call, shell  # noqa: F401
from tests.control.support import quick_heartbeats, url  # noqa: F401
