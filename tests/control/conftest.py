from tests.cli.conftest import call, shell  # noqa: F401
from tests.control.support import url  # noqa: F401
