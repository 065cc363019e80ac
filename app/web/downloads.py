"""A stored file as a streamed reply."""

from collections.abc import Iterator

from fastapi.responses import StreamingResponse

from store.errors import NotFound
from store.files import Files

CHUNK_BYTES = 2**20


def download(files: Files, folder: str, name: str, save_as: str) -> StreamingResponse:
    sizes = files.sizes(folder)
    if name not in sizes:
        raise NotFound(f"There is no file {name!r}. The files are: {', '.join(sizes) or 'none'}.")
    file = files.open(folder, name)

    def content() -> Iterator[bytes]:
        with file:
            while chunk := file.read(CHUNK_BYTES):
                yield chunk

    headers = {
        "Content-Length": str(sizes[name]),
        "Content-Disposition": f'attachment; filename="{save_as}"',
    }
    return StreamingResponse(content(), headers=headers, media_type="application/octet-stream")
