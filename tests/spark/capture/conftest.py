import pytest


@pytest.fixture
def write(tmp_path):
    def write(content, name="capture"):
        path = tmp_path / name
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(content)
        return path

    return write
