"""A client for cate-service. It takes and returns pandas, polars or Arrow tables."""

from cate_client.client import Client
from cate_client.served import Model, Policy
from cate_client.transport import ServiceError, ServiceWarning

__all__ = ["Client", "Model", "Policy", "ServiceError", "ServiceWarning"]
