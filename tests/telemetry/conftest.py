from tests.control.support import url  # noqa: F401
