from tests.cli.conftest import call, shell  # noqa: F401
from tests.control.support import runtime_folder, url  # noqa: F401
