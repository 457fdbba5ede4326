"""The `mqtt` source."""

from contextlib import suppress
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import AfterValidator, BeforeValidator, Field, SecretStr, model_validator

from stream_outlier.extras import require
from stream_outlier.options import ConfigPath, Options, as_list, invalid_at
from stream_outlier.sources.base import Source
from stream_outlier.sources.messages import MessageOptions
from stream_outlier.sources.mqtt.topics import TopicPattern
from stream_outlier.sources.positions import Positions

PORTS = {"mqtt": 1883, "mqtts": 8883}


def _check_url(secret: SecretStr) -> SecretStr:
    with suppress(ValueError):
        parts = urlsplit(secret.get_secret_value())
        bare = not (parts.path.strip("/") or parts.query or parts.fragment)
        if parts.scheme in PORTS and parts.hostname and parts.port != 0 and bare:
            parts.hostname.encode("idna")
            return secret
    raise ValueError("is not a broker's URL; write it as in mqtt://host:1883 or mqtts://host:8883")


def _check_topic(topic: str) -> str:
    TopicPattern(topic)
    return topic


class TlsOptions(Options):
    """The certificates for a TLS connection to the broker."""

    ca: ConfigPath | None = None
    """The certificates to trust, as a PEM file; by default the system's."""
    certificate: ConfigPath | None = None
    """This client's certificate, for a broker that asks for one."""
    key: ConfigPath | None = None
    """Its private key, unless that is in the same file."""


class MqttOptions(MessageOptions):
    """Subscribes to an MQTT broker with QoS 1, in a session that outlasts restarts."""

    needs_library = "paho"

    type: Literal["mqtt"] = "mqtt"
    url: Annotated[SecretStr, AfterValidator(_check_url)]
    """The broker: `mqtt://host:1883`, or `mqtts://host:8883` for TLS."""
    topic: Annotated[
        tuple[Annotated[str, AfterValidator(_check_topic)], ...],
        Field(min_length=1),
        BeforeValidator(
            as_list,
            json_schema_input_type=str | list[str],
        ),
    ]
    """A topic filter, or a list of them. `{name}` matches one segment, as `+` does, and makes it
    a field: `plant/{site}/{sensor}/#`."""
    username: SecretStr | None = None
    """The user to log in as."""
    password: SecretStr | None = None
    """That user's password. Write it as `${NAME}`."""
    client_id: str | None = Field(None, min_length=1, max_length=1_000)
    """Names the session at the broker. By default a unique one is kept with the state."""
    tls: TlsOptions | None = None
    """Certificates for an `mqtts` URL."""

    @model_validator(mode="after")
    def _options_agree(self) -> Self:
        url = urlsplit(self.url.get_secret_value())
        if self.tls and url.scheme != "mqtts":
            raise invalid_at((("tls",), "applies only to a URL that starts with mqtts://"))
        if self.tls and self.tls.key and not self.tls.certificate:
            raise invalid_at((("tls", "key"), "needs a `certificate`"))
        if self.password and not (self.username or url.username):
            raise invalid_at((("password",), "needs a `username`"))
        if not self.is_json and any(TopicPattern(topic).fields for topic in self.topic):
            raise invalid_at(
                (("topic",), "only JSON messages take fields from it; write + instead")
            )
        return self

    def build(self, pipeline: str, positions: Positions | None) -> Source:
        from stream_outlier.sources.mqtt.source import MqttSource

        require("paho.mqtt.client", "mqtt")
        return MqttSource(self, positions or {})
