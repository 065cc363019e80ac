"""One HTTP connection: uvicorn's, with what it lacks for callers such as Java's."""

import asyncio
import os
from typing import Any

import httptools
import orjson
from uvicorn.protocols.http.httptools_impl import HttpToolsProtocol

from store.problems import problem

# `cate serve` passes the setting on here, since uvicorn makes the connections.
SILENCE_VARIABLE = "CATE_MAX_SILENCE_SECONDS"
_LOOKS = 5
_TIMED_OUT = problem(
    408, "request_timeout", f"The rest of the request did not come in time ({SILENCE_VARIABLE})."
)


class Connection(HttpToolsProtocol):
    """Declines an upgrade without losing the request's body, and hangs up on silence."""

    def connection_made(self, transport: Any) -> None:
        super().connection_made(transport)
        self._interval = float(os.environ[SILENCE_VARIABLE]) / _LOOKS
        self._silent_looks = self._unsent = 0
        self._watch: asyncio.TimerHandle = self.loop.call_later(self._interval, self._look)

    def connection_lost(self, exc: Exception | None) -> None:
        self._watch.cancel()
        super().connection_lost(exc)

    def data_received(self, data: bytes) -> None:
        self._silent_looks = 0
        self._unset_keepalive_if_required()
        while True:
            try:
                return self.parser.feed_data(data)
            except httptools.HttpParserUpgrade as upgrade:
                if self.scope["method"] == "CONNECT":
                    return self.send_400_response("This is no proxy.")
                data = self._without_upgrade() + data[upgrade.args[0] :]
            except httptools.HttpParserError:
                return self.send_400_response("Invalid HTTP request received.")

    def _should_upgrade(self) -> bool:
        """Has uvicorn pass over a request that asks for one, until it is parsed again."""
        return True

    def _without_upgrade(self) -> bytes:
        """The request's head for a new parser, since the old one takes its body for HTTP/2."""
        start = self.parser.get_method(), self.url, self.parser.get_http_version().encode()
        lines = [b"%b: %b\r\n" % header for header in self.headers if header[0] != b"upgrade"]
        self.parser = httptools.HttpRequestParser(self)
        self.parser.set_dangerous_leniencies(lenient_data_after_close=True)  # As uvicorn does.
        return b"".join([b"%b %b HTTP/%b\r\n" % start, *lines, b"\r\n"])

    def _look(self) -> None:
        before, self._unsent = self._unsent, self.transport.get_write_buffer_size()
        silent = self._unsent == before if self._unsent else self._awaits_request()
        self._silent_looks = self._silent_looks + 1 if silent else 0
        if self._silent_looks <= _LOOKS:
            self._watch = self.loop.call_later(self._interval, self._look)
            return
        if self.cycle and not self.cycle.response_started:
            self.transport.write(_timed_out())
        self.transport.abort()

    def _awaits_request(self) -> bool:
        """Whether it is the caller's turn. Between requests, the keep-alive time holds instead."""
        if (cycle := self.cycle) is None or cycle.response_complete:
            return self.timeout_keep_alive_task is None
        return cycle.more_body and not (self.flow.read_paused or cycle.waiting_for_100_continue)


def _timed_out() -> bytes:
    body = orjson.dumps(_TIMED_OUT)
    return (
        b"HTTP/1.1 408 Request Timeout\r\nconnection: close\r\n"
        b"content-type: application/problem+json\r\ncontent-length: %d\r\n\r\n%b"
        % (len(body), body)
    )
