import signal

import pytest
from harness import SHARED_DIRECTORIES, Home
from recording_server import Certificates, RecordingServer

# Its fixtures are loaded as a plugin, after its classes have been imported.
pytest.register_assert_rewrite("console_fixtures", "network_fixtures", "sandbox_fixtures")

# Background jobs and nohup ignore these signals, and child processes would inherit that.
signal.signal(signal.SIGINT, signal.default_int_handler)
signal.signal(signal.SIGHUP, signal.SIG_DFL)


@pytest.fixture(scope="session", autouse=True)
def share_temp_directory(tmp_path_factory):
    SHARED_DIRECTORIES.append(tmp_path_factory.getbasetemp())


@pytest.fixture(scope="session")
def certificates(tmp_path_factory):
    return Certificates(tmp_path_factory.mktemp("certificates"))


@pytest.fixture
def upstream(certificates):
    with RecordingServer(certificates) as upstream:
        yield upstream


@pytest.fixture
def empty_home():
    """A home directory without a vault."""
    home = Home()
    yield home
    home.close()


@pytest.fixture
def home(empty_home):
    """A vault with no keys, and no gateway running."""
    return empty_home.init_vault()


@pytest.fixture
def unlocked_home(home, upstream):
    """An unlocked vault whose key `api` (variable API_KEY) is bound to `upstream`."""
    home.run_sp("unlock")
    home.add_key("api", upstream, "--env", "API_KEY")
    return home


@pytest.fixture
def approving_home(unlocked_home):
    """`unlocked_home` with automatic approval of every session."""
    unlocked_home.auto_approve_sessions()
    return unlocked_home
