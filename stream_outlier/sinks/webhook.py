"""Incidents posted to a URL, as JSON records or as Slack messages."""

import html
from collections.abc import Sequence
from typing import Literal

from pydantic import Field

from stream_outlier.clients.http import DeliveryError, Endpoint, Headers, Url
from stream_outlier.model.records import Alert
from stream_outlier.render.text import announce, printable
from stream_outlier.sinks.base import Sink, SinkOptions
from stream_outlier.sinks.network import NetworkSink, Transport


class WebhookOptions(SinkOptions):
    """Posts each incident to a URL when it fires and when it resolves."""

    type: Literal["webhook"] = "webhook"
    url: Url
    """Where to post. It is treated as a secret, so write it as `${NAME}` if it holds one."""
    format: Literal["json", "slack"] = "json"
    """`json` posts the incident record with `pipeline` and `text` added. `slack` posts a message
    to a Slack incoming webhook."""
    headers: Headers = Field(default_factory=dict)
    """Headers to send, such as `Authorization: Bearer ${TOKEN}`. Their values are secrets."""

    def build(self, pipeline: str) -> Sink:
        transport = Slack if self.format == "slack" else JsonWebhook
        return NetworkSink([transport(Endpoint(self.url, self.headers), pipeline)])


class JsonWebhook(Transport):
    """Posts each alert as one JSON record."""

    def __init__(self, endpoint: Endpoint, pipeline: str) -> None:
        super().__init__("webhook", endpoint)
        self._pipeline = pipeline

    def send(self, alerts: Sequence[Alert]) -> None:
        (alert,) = alerts
        text = announce(alert, self._pipeline)
        self.endpoint.post({**alert, "pipeline": self._pipeline, "text": text})


class Slack(Transport):
    """A Slack incoming webhook. It takes one message a second, so waiting alerts share one."""

    batch_size = 20
    pause = 1.0

    def __init__(self, endpoint: Endpoint, pipeline: str) -> None:
        super().__init__("Slack webhook", endpoint)
        self._pipeline = pipeline

    def send(self, alerts: Sequence[Alert]) -> None:
        prefix = f"[{printable(self._pipeline)}]"
        text = "\n".join(f"{prefix} {announce(alert, self._pipeline)}" for alert in alerts)
        message = {
            "text": html.escape(text, quote=False),
            "mrkdwn": False,
            # Otherwise Slack would fetch a URL that a key holds.
            "unfurl_links": False,
            "unfurl_media": False,
        }
        if self.endpoint.post(message).strip() not in (b"ok", b""):
            raise DeliveryError("the reply was not Slack's 'ok'; check the sink's URL", "either")
