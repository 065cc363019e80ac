"""The `cate` command. Child processes import this file again, so it imports little."""

import argparse
import os
import sys
from pathlib import Path
from typing import TYPE_CHECKING, NoReturn

if TYPE_CHECKING:
    from store.settings import Settings

SETUP_FAILED = 2


def main() -> None:
    arguments = _parser().parse_args()
    if arguments.data_dir:
        os.environ["CATE_DATA_DIR"] = arguments.data_dir
    # The engine runs its own threads over one-thread libraries, and pools of theirs would not
    # survive a fork.
    for variable in ("OMP_NUM_THREADS", "OPENBLAS_NUM_THREADS", "MKL_NUM_THREADS"):
        os.environ.setdefault(variable, "1")
    # Child interpreters must not find an `app` or `worker` of the user's in the current folder.
    os.environ["PYTHONSAFEPATH"] = "1"

    from pydantic import ValidationError

    from store import logs
    from store.errors import ServerError, SetupError
    from store.settings import Settings

    try:
        settings = Settings()
    except ValidationError as error:
        _refuse("; ".join(f"CATE_{str(e['loc'][0]).upper()}: {e['msg']}" for e in error.errors()))
    logs.configure(settings.log_level)
    try:
        _run(arguments, settings)
    except SetupError as error:
        _refuse(str(error))
    except (ServerError, OSError) as error:
        sys.exit(f"cate: {error}")
    except KeyboardInterrupt:
        sys.exit(130)


def _run(arguments: argparse.Namespace, settings: "Settings") -> None:
    from store import backup

    if arguments.command in ("backup", "restore"):
        action = backup.back_up if arguments.command == "backup" else backup.restore
        if damaged := action(settings, Path(arguments.folder).expanduser().resolve()):
            sys.exit("\n".join(["cate: all was copied, except for these files.", *damaged]))
        print(f"cate: the {arguments.command} is complete.")
    elif arguments.command == "serve":
        from app.serve import serve

        with backup.in_use(settings):
            serve(settings, arguments.host, arguments.port, arguments.workers, arguments.processes)
    elif settings.redis_url or arguments.parent:
        from worker.main import work

        with backup.in_use(settings):
            work(settings, arguments.parent)
    else:
        _refuse("a worker needs CATE_REDIS_URL. Without Redis, `cate serve` runs the jobs.")


def _refuse(reason: str) -> NoReturn:
    print(f"cate: {reason}", file=sys.stderr)
    sys.exit(SETUP_FAILED)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="cate",
        description="Fit and serve conditional average treatment effects.",
        epilog="Further settings are CATE_* environment variables; see docs/operations.md.",
    )
    commands = parser.add_subparsers(dest="command", required=True)
    serve = commands.add_parser("serve", help="run the API, with job workers beside it")
    serve.add_argument("--host", default="127.0.0.1", help="any but loopback needs CATE_API_KEYS")
    serve.add_argument("--port", type=_Within(1, 65535), default=8000, help="default: 8000")
    serve.add_argument(
        "--workers", type=_Within(0, 1024), default=1, help="job workers; 0 runs the API alone"
    )
    serve.add_argument("--processes", type=_Within(1, 1024), default=1, help="API processes")
    worker = commands.add_parser("worker", help="run one RQ worker; needs CATE_REDIS_URL")
    worker.add_argument("--parent", type=int, help=argparse.SUPPRESS)
    backup = commands.add_parser("backup", help="copy all that is stored, even while it is served")
    backup.add_argument("folder", help="a new or empty folder")
    restore = commands.add_parser("restore", help="go back to a backup; stop the service first")
    restore.add_argument("folder", help="as `cate backup` wrote it")
    for command in (serve, worker, backup, restore):
        command.add_argument("--data-dir", help="where data is kept; default: ./cate-data")
    return parser


class _Within:
    def __init__(self, least: int, most: int) -> None:
        self._least, self._most = least, most

    def __call__(self, text: str) -> int:
        if not (text.isdecimal() and self._least <= int(text) <= self._most):
            raise argparse.ArgumentTypeError(f"must be from {self._least} to {self._most}")
        return int(text)
