import fsspec
import pytest


@pytest.fixture
def many_hosts(tmp_path, monkeypatch, postgres, s3):
    """The places of a new installation on PostgreSQL and S3."""
    for name, value in s3.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setitem(fsspec.config.conf, "s3", dict(s3.options))
    urls = {"database_url": postgres.new_database(), "storage_url": s3.new_storage()}
    return {"data_dir": tmp_path, **urls}


@pytest.fixture(params=["one host", "many hosts"])
def places(request, tmp_path):
    if request.param == "many hosts":
        return request.getfixturevalue("many_hosts")
    return {"data_dir": tmp_path, "database_url": None, "storage_url": None}
