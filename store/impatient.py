"""A PostgreSQL connection that gives up on a server which has stopped answering.

A frozen server still acknowledges packets, and cannot enforce a `statement_timeout`.
"""

from typing import Any

import psycopg

# Our statements take milliseconds.
PATIENCE_SECONDS = 5


class Connection(psycopg.Connection):
    def wait(self, gen: Any, interval: float = 0.1, timeout: float | None = None) -> Any:
        try:
            return super().wait(gen, interval, timeout or PATIENCE_SECONDS)
        except psycopg.errors._WaitTimeout as error:
            # The reply may still come, so the connection is of no more use.
            self.pgconn.finish()
            raise psycopg.OperationalError(f"no reply within {PATIENCE_SECONDS} s") from error
