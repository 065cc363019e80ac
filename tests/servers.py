"""Real servers on loopback, for tests and benchmarks."""

import json
import os
import shutil
import signal
import socket
import subprocess
import tempfile
import uuid
from contextlib import contextmanager, suppress
from pathlib import Path

import botocore.config
import botocore.exceptions
import botocore.session
import psutil
import psycopg
import pytest
import redis

from tests.running import Process, free_port


def program(name, *folders):
    """The path of a program that a test needs. Without it the test is skipped, except in CI."""
    found = shutil.which(name, path=os.pathsep.join([os.environ["PATH"], *folders]))
    if not found:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"{name} is not on PATH")
    return found


class Server:
    """A server in a folder of its own. Subclasses give `prepare`."""

    def __init__(self):
        self.port = free_port()

    def __enter__(self):
        # Not pytest's folder, which only its owner may enter.
        self.folder = Path(tempfile.mkdtemp(prefix="cate-server-"))
        self.process = None
        try:
            self.process = self.prepare()
            self.start()
        except BaseException:
            self.__exit__()
            raise
        return self

    def __exit__(self, *_):
        if self.process:
            self.kill()
        shutil.rmtree(self.folder, ignore_errors=True)

    def start(self):
        self.process.start().await_true(self.answers, 90)

    def answers(self):
        with socket.socket() as probe:
            return probe.connect_ex(("127.0.0.1", self.port)) == 0

    def kill(self):
        self.process.kill()

    @contextmanager
    def frozen(self):
        """It takes connections and bytes, and never answers."""
        family = self.process.family()
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.suspend()
        try:
            yield
        finally:
            for process in family:
                with suppress(psutil.NoSuchProcess):
                    process.resume()


class Redis(Server):
    """Keeps nothing on disk, so a restart empties it."""

    def prepare(self):
        self.url = f"redis://127.0.0.1:{self.port}"
        self.client = redis.Redis.from_url(self.url)
        options = ["--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        return Process([program("redis-server"), *options], self.folder / "log", cwd=self.folder)

    def answers(self):
        try:
            return self.client.ping()
        except redis.RedisError:
            return False


class Postgres(Server):
    def prepare(self):
        folders = []
        if shutil.which("pg_config"):  # Debian keeps the server's programs off PATH.
            folders = [subprocess.check_output(["pg_config", "--bindir"], text=True).strip()]
        initdb, postgres = program("initdb", *folders), program("postgres", *folders)
        options = {"cwd": self.folder}
        if os.geteuid() == 0:  # PostgreSQL refuses to run as root.
            shutil.chown(self.folder, "nobody")
            options["user"] = "nobody"
        data = str(self.folder / "data")
        create = [initdb, "-D", data, "-U", "cate", "-A", "trust", "-E", "UTF8", "--no-sync"]
        subprocess.run(create, check=True, capture_output=True, **options)
        self._url = f"postgresql://cate@127.0.0.1:{self.port}"
        command = [postgres, "-D", data, "-h", "127.0.0.1", "-p", str(self.port), "-k", "", "-F"]
        return Process(command, self.folder / "log", **options)

    def answers(self):
        try:
            psycopg.connect(f"{self._url}/postgres").close()
        except psycopg.OperationalError:
            return False
        return True

    def kill(self):
        """As in a crash, but its shared memory is given back."""
        if self.process.running:
            self.process.popen.send_signal(signal.SIGQUIT)
            self.process.popen.wait()

    def new_database(self, options=""):
        name = f"cate_{uuid.uuid4().hex}"
        with psycopg.connect(f"{self._url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} {options}")
        return f"{self._url}/{name}"


class S3(Server):
    """SeaweedFS. `kill` and `start` act on its S3 gateway: the store behind it restarts slowly."""

    _store = None

    def prepare(self):
        weed, key, secret = program("weed"), "test", uuid.uuid4().hex
        endpoint = f"http://127.0.0.1:{self.port}"
        self.environment = {
            "AWS_ACCESS_KEY_ID": key,
            "AWS_SECRET_ACCESS_KEY": secret,
            "AWS_ENDPOINT_URL": endpoint,
            "FSSPEC_S3_ENDPOINT_URL": endpoint,
            "AWS_DEFAULT_REGION": "us-east-1",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_PROXY": "127.0.0.1",
            "no_proxy": "127.0.0.1",
        }
        self.options = {"key": key, "secret": secret, "endpoint_url": endpoint}
        os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
        self.client = botocore.session.get_session().create_client(
            "s3",
            region_name="us-east-1",
            endpoint_url=endpoint,
            aws_access_key_id=key,
            aws_secret_access_key=secret,
            config=botocore.config.Config(retries={"total_max_attempts": 1}, proxies={}),
        )
        credentials = [{"accessKey": key, "secretKey": secret}]
        identity = {"name": key, "credentials": credentials, "actions": ["Admin"]}
        # Two more keys, with the same secret: one with rights under a prefix, and one that reads.
        rights = {
            "prefixed": [f"{action}:cate/own/*" for action in ("Read", "Write", "List")],
            "reader": ["Read:cate", "List:cate"],
        }
        others = [
            {
                "name": name,
                "credentials": [{"accessKey": name, "secretKey": secret}],
                "actions": own,
            }
            for name, own in rights.items()
        ]
        (self.folder / "s3.json").write_text(json.dumps({"identities": [identity, *others]}))
        ports = ("master.port", "volume.port", "filer.port")
        options = {name: free_port() for port in ports for name in (port, f"{port}.grpc")} | {
            "dir": self.folder,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.peers": "none",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 200,
            "volume.minFreeSpace": "10MiB",
            "filer.localSocket": self.folder / "filer.sock",
            "filer": "true",
        }
        self._store = self._weed(weed, "server", options).start()
        gateway = {
            "filer": f"127.0.0.1:{options['filer.port']}.{options['filer.port.grpc']}",
            "ip.bind": "127.0.0.1",
            "port": self.port,
            "port.grpc": free_port(),
            "port.iceberg": 0,
            "localSocket": self.folder / "s3.sock",
            "config": self.folder / "s3.json",
        }
        return self._weed(weed, "s3", gateway)

    def _weed(self, weed, part, options):
        command = [weed, part, *(f"-{name}={value}" for name, value in options.items())]
        return Process(command, self.folder / f"{part}.log", cwd=self.folder)

    def __exit__(self, *_):
        if self._store:
            self._store.kill()
        super().__exit__()

    def answers(self):
        try:
            if not self.client.list_buckets()["Buckets"]:
                self.client.create_bucket(Bucket="cate")
            return bool(self.client.put_object(Bucket="cate", Key="probe", Body=b"written"))
        except (botocore.exceptions.BotoCoreError, botocore.exceptions.ClientError):
            return False

    def new_storage(self):
        return f"s3://cate/{uuid.uuid4().hex}"


class PgBouncer(Server):
    """In transaction mode, with one server connection for all its clients to share."""

    def __init__(self, postgres):
        super().__init__()
        self._postgres = postgres

    def prepare(self):
        (self.folder / "users").write_text('"cate" ""')
        (self.folder / "ini").write_text(
            f"[databases]\n* = host=127.0.0.1 port={self._postgres.port}\n[pgbouncer]\n"
            f"listen_addr = 127.0.0.1\nlisten_port = {self.port}\nunix_socket_dir =\n"
            "auth_type = trust\nauth_file = users\npool_mode = transaction\ndefault_pool_size = 1\n"
        )
        self.folder.chmod(0o755)
        user = {"user": "nobody"} if os.geteuid() == 0 else {}
        command = [program("pgbouncer", "/usr/sbin"), "ini"]
        return Process(command, self.folder / "log", cwd=self.folder, **user)

    def through(self, url):
        return url.replace(f":{self._postgres.port}/", f":{self.port}/")


class Nginx(Server):
    """Shows a service under a prefix."""

    def __init__(self, upstream, prefix):
        super().__init__()
        self.url = f"http://127.0.0.1:{self.port}"
        self._location = (
            f"location {prefix}/ {{ proxy_pass {upstream}/; proxy_buffering off; "
            f"proxy_set_header Host $http_host; proxy_set_header X-Forwarded-Prefix {prefix}; }}"
        )

    def prepare(self):
        kinds = ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
        (self.folder / "conf").write_text(
            "daemon off; master_process off; pid pid; events {} http { access_log off; "
            + "".join(f"{kind}_temp_path .; " for kind in kinds)
            + f"server {{ listen 127.0.0.1:{self.port}; {self._location} }} }}"
        )
        command = [program("nginx", "/usr/sbin"), "-p", str(self.folder), "-c", "conf", "-e", "log"]
        return Process(command, self.folder / "log")
