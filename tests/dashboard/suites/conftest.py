import pytest

from dashboard.suites.engine import control
from tuner.suites.reader import uploaded_suite


@pytest.fixture
def submit(owner, pool):
    def submit(text='devices = 2\ntests = ["test_a.py"]', **options):
        files = {"suite.toml": text.encode(), "test_a.py": b"#", "test_b.py": b"# larger", "test_c.py": b""}
        return control.submit(owner, pool, uploaded_suite(files), **options)

    return submit
