"""A wheel, and an install from a git URL, each run the README's calls outside the checkout.

`python -m tests.install_check`. The git URL gives the last commit, without uncommitted changes.
"""

import shutil
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from tests.newcomer import check_readme_calls
from tests.running import Service
from tests.services import ROOT


def uv(*arguments):
    subprocess.run(["uv", "--quiet", *map(str, arguments)], check=True)


def check(folder, source):
    uv("venv", "--no-project", "--python", sys.executable, folder / "venv")
    uv("pip", "install", "--no-compile-bytecode", "--python", folder / "venv", source)
    shutil.copytree(ROOT / "examples", folder / "examples")
    command = (str(folder / "venv/bin/cate"),)
    environment = {"PYTHONPATH": "", "NUMBA_CACHE_DIR": str(folder / "kernels")}
    with Service(folder=folder, command=command, environment=environment) as service:
        check_readme_calls(service, folder)
        for path in ("/", "/docs", "/static/swagger-ui-bundle.js", "/v1/models/coupons/report"):
            service.http.get(path).raise_for_status()
    print(f"{source} works")


def check_client(folder, source):
    """Alone, it brings none of the service's libraries."""
    uv("venv", "--no-project", "--python", sys.executable, folder)
    uv("pip", "install", "--no-compile-bytecode", "--python", folder, source)
    code = "import cate_client, importlib.util as found; assert not found.find_spec('numba')"
    subprocess.run([folder / "bin/python", "-I", "-c", code], check=True)
    print(f"{source} works")


def main():
    with tempfile.TemporaryDirectory() as name, ThreadPoolExecutor() as pool:
        folder = Path(name)
        uv("build", "--wheel", "--out-dir", folder, ROOT)
        uv("build", "--wheel", "--out-dir", folder, ROOT / "client")
        check_client(folder / "client-wheel", next(folder.glob("cate_client*.whl")))
        check_client(folder / "client-git", f"git+{ROOT.as_uri()}#subdirectory=client")
        sources = [next(folder.glob("cate_service*.whl")), f"git+{ROOT.as_uri()}"]
        list(pool.map(check, [folder / "wheel", folder / "git"], sources))


if __name__ == "__main__":
    main()
