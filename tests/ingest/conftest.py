import pytest

from tests.ingest.converter import Converter


@pytest.fixture
def converter(tmp_path, capsys):
    return Converter(tmp_path, capsys)
