"""GET /health"""

from litestar import get
from msgspec import Struct

from gateway.api.call import Call


class Health(Struct):
    status: str


@get("/health")
async def health(request: Call) -> Health:
    request.service.check_open()
    return Health(request.service.status)
