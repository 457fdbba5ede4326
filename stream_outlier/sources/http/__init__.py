"""The `http` source."""

import ipaddress
import re
from typing import Literal, Self

from pydantic import SecretStr, field_validator, model_validator

from stream_outlier.options import Address, host_and_port, invalid_at
from stream_outlier.sources.base import Source
from stream_outlier.sources.messages import MessageOptions
from stream_outlier.sources.positions import Positions


class HttpOptions(MessageOptions):
    """Takes events by POST, and replies with the score and the verdict of each."""

    type: Literal["http"] = "http"
    listen: Address = "127.0.0.1:9320"
    """Where to listen. A port alone means loopback, and any other address needs a `token`."""
    token: SecretStr | None = None
    """What clients must send as `Authorization: Bearer TOKEN`. Write it as `${NAME}`."""

    @field_validator("token")
    @classmethod
    def _fits_a_header(cls, token: SecretStr | None) -> SecretStr | None:
        if token is not None and not re.fullmatch(r"[!-~]+", token.get_secret_value().strip()):
            raise ValueError("must be one word of ASCII, such as `openssl rand -hex 16` prints")
        return token

    @model_validator(mode="after")
    def _is_guarded(self) -> Self:
        if not self.token and not _is_loopback(self.address[0]):
            problem = "other machines could post here; set `token`, or listen on 127.0.0.1"
            raise invalid_at((("listen",), problem))
        return self

    @property
    def address(self) -> tuple[str, int]:
        return host_and_port(self.listen)

    def build(self, pipeline: str, positions: Positions | None) -> Source:
        from stream_outlier.sources.http.source import HttpSource

        return HttpSource(self)


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
