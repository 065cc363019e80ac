"""Running services for every test. The shared ones last the session: use names of your own."""

import compileall

import pytest

pytest.register_assert_rewrite("tests.services", "tests.newcomer", "tests.worker.faults")

from tests import servers, services  # noqa: E402
from tests.services import make_service, upload_coupons  # noqa: E402


def pytest_sessionstart():
    """Where Python may not write bytecode, every server would compile the packages again."""
    for package in ("app", "worker", "store", "engine"):
        compileall.compile_dir(services.ROOT / package, quiet=1)


@pytest.fixture(scope="session")
def service(tmp_path_factory):
    """`cate serve` as on a laptop. It holds the dataset `coupons`."""
    with make_service(tmp_path_factory.mktemp("service")) as service:
        yield upload_coupons(service)


@pytest.fixture(scope="session")
def quick_model(service):
    """The ref of a small forest on `service`."""
    return service.fit(**services.spec())["model"]


@pytest.fixture(scope="session")
def guarded(tmp_path_factory, service, quick_model):
    """An API with keys, small limits and no workers. It holds a dataset and a model `coupons`."""
    limits = {
        "max_upload_bytes": "2MiB",
        "max_unpacked_bytes": "1GiB",
        "max_upload_memory": "250MiB",
        "max_rows": 20_000_000,
        "max_columns": 50,
        "max_request_bytes": "1MiB",
        "max_request_rows": 500,
        "max_reply_numbers": 2000,
        "max_arms": 2,
        "max_trees": 100,
        "max_replicates": 20,
        "max_queued_jobs": 2,
        "max_open_requests": 6,
        "max_open_batches": 2,
        "max_open_uploads": 2,
        "model_cache_bytes": "400KiB",
    }
    keys = f"{services.ADMIN_KEY}:admin,{services.PREDICT_KEY}:predict"
    folder = tmp_path_factory.mktemp("guarded")
    with make_service(
        folder, workers=0, key=services.ADMIN_KEY, api_keys=keys, **limits
    ) as guarded:
        services.copy_model(service, quick_model, guarded, "coupons")
        yield upload_coupons(guarded)


@pytest.fixture(scope="session")
def postgres():
    with servers.Postgres() as server:
        yield server


@pytest.fixture(scope="session")
def s3():
    with servers.S3() as server:
        yield server


@pytest.fixture(scope="session")
def cluster(tmp_path_factory, postgres, s3):
    """An API and an RQ worker that share no disk: Redis, PostgreSQL and S3. It holds `coupons`."""
    folder = tmp_path_factory.mktemp("cluster")
    with servers.Redis() as redis:
        service = make_service(
            folder,
            workers=0,
            environment=s3.environment,
            redis_url=redis.url,
            database_url=postgres.new_database(),
            storage_url=s3.new_storage(),
        )
        # The worker starts beside the API, so that the two race to make the tables.
        worker = service.add_worker(CATE_DATA_DIR=str(folder / "worker"))
        with service:
            worker.await_true(lambda: service.health().get("workers"))
            service.redis, service.worker = redis, worker
            yield upload_coupons(service)


@pytest.fixture(scope="session", params=["service", "cluster"])
def each_service(request):
    return request.getfixturevalue(request.param)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Two sets of about equal length run side by side, each in its own order."""
    apart = "tests/engine/", "tests/app/pages/", "tests/store/", "tests/stored/"
    for item in items:
        item.add_marker(pytest.mark.xdist_group(str(item.nodeid.startswith(apart))))
