"""A whole config: its model, presets and YAML file."""

from stream_outlier.config.model import Config, load_config

__all__ = ["Config", "load_config"]
