from tests.control.support import runtime_folder, url  # noqa: F401
