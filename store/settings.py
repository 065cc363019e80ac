"""Every setting and limit of the service. Each is read from a `CATE_*` variable."""

from pathlib import Path
from typing import Annotated, Literal
from urllib.parse import unquote

from pydantic import (
    ByteSize,
    Field,
    NonNegativeFloat,
    NonNegativeInt,
    PositiveFloat,
    PositiveInt,
    SecretStr,
    field_validator,
)
from pydantic_settings import BaseSettings, SettingsConfigDict

from store.host import usable_cores, usable_memory

KIB, MIB, GIB = 2**10, 2**20, 2**30
SCOPES = ("admin", "predict")
# A path under which a proxy shows the service.
PREFIX = r"(/[A-Za-z0-9_~-][A-Za-z0-9_.~-]*)*/?"

Size = Annotated[ByteSize, Field(gt=0)]


def _share_of_memory(share: float) -> ByteSize:
    return ByteSize(share * usable_memory())


def _entries(text: str) -> list[str]:
    return list(filter(None, map(str.strip, text.split(","))))


def parse_keys(text: str) -> dict[str, str]:
    """The scope of each key in `KEY:scope,KEY:scope`. A key without a scope is an admin's."""
    scopes = {}
    for entry in _entries(text):
        key, _, scope = entry.partition(":")
        if not key or (scope or "admin") not in SCOPES:
            raise ValueError("write each key as KEY:admin or KEY:predict, with commas between")
        scopes[key] = scope or "admin"
    return scopes


def split_source(url: str) -> tuple[str, list[str]]:
    """The scheme and the steps of `s3://bucket/folder`, `file:///folder` or `/folder`."""
    scheme, _, path = (f"file://{url}" if url.startswith("/") else url).partition("://")
    if scheme == "file":
        scheme, path = (
            scheme * path.startswith("/"),
            unquote(path) if url.startswith(scheme) else path,
        )
    return scheme, [step for step in path.split("/") if step]


class Settings(BaseSettings):
    model_config = SettingsConfigDict(
        env_prefix="CATE_", env_ignore_empty=True, frozen=True, hide_input_in_errors=True
    )

    # Where things are kept. URLs may hold passwords, so they are never shown.
    data_dir: Path = Path("cate-data")
    redis_url: str | None = Field(None, repr=False)
    database_url: str | None = Field(None, repr=False)
    storage_url: str | None = Field(None, repr=False)
    api_keys: SecretStr = SecretStr("")
    # With commas between: the prefixes under which an upload's `source` may lie.
    source_urls: str = ""

    # Running.
    threads: PositiveInt = Field(default_factory=usable_cores)
    job_niceness: int = Field(19, ge=0, le=19)
    model_cache_bytes: Size = ByteSize(2 * GIB)
    file_cache_bytes: Size = ByteSize(8 * GIB)
    root_path: str = Field("", pattern=f"^{PREFIX}$")
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    # A worker touches this file whenever it reports to the database, for a health check to read.
    heartbeat_file: Path | None = None

    # Recovery.
    lease_seconds: PositiveFloat = 15
    sweep_seconds: PositiveFloat = 2
    max_attempts: PositiveInt = 3
    alias_seconds: PositiveFloat = 1
    orphan_seconds: PositiveFloat = 3600
    idempotency_seconds: PositiveFloat = 7 * 86400
    drain_seconds: NonNegativeInt = 5
    shutdown_seconds: NonNegativeFloat = 5

    # Limits on data.
    max_upload_bytes: Size = ByteSize(8 * GIB)
    max_unpacked_bytes: Size = ByteSize(16 * GIB)
    max_upload_memory: Size = Field(default_factory=lambda: _share_of_memory(0.4))
    max_upload_seconds: PositiveFloat = 1800
    max_rows: PositiveInt = 100_000_000
    max_columns: PositiveInt = 10_000

    # Limits on a request.
    max_request_bytes: Size = ByteSize(256 * MIB)
    max_request_rows: PositiveInt = 1_000_000
    max_options_bytes: Size = ByteSize(4 * MIB)
    max_reply_numbers: PositiveInt = 20_000_000
    max_json_depth: PositiveInt = 32
    max_silence_seconds: PositiveFloat = 30

    # Limits on a job.
    max_arms: PositiveInt = 50
    max_trees: PositiveInt = 20_000
    max_replicates: PositiveInt = 2_000
    max_job_seconds: PositiveFloat = 6 * 3600
    max_job_memory: Size = Field(default_factory=lambda: _share_of_memory(0.8))

    # Limits on load. All but the queue's are per API process.
    max_queued_jobs: PositiveInt = 1_000
    max_open_requests: PositiveInt = 1_000
    max_open_batches: PositiveInt = 32
    max_open_uploads: PositiveInt = 16

    @field_validator("data_dir")
    @classmethod
    def _absolute(cls, folder: Path) -> Path:
        return folder.expanduser().resolve()

    @field_validator("api_keys")
    @classmethod
    def _well_formed(cls, keys: SecretStr) -> SecretStr:
        parse_keys(keys.get_secret_value())
        return keys

    @field_validator("source_urls")
    @classmethod
    def _folders(cls, urls: str) -> str:
        for scheme, steps in map(split_source, _entries(urls)):
            if scheme not in ("s3", "file") or not steps:
                raise ValueError("list each as s3://bucket/prefix or /folder, with commas between")
        return urls

    @property
    def sources(self) -> list[str]:
        return _entries(self.source_urls)

    @property
    def keys(self) -> dict[str, str]:
        return parse_keys(self.api_keys.get_secret_value())
