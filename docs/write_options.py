"""Write options.md from the models. A test fails when it is out of date."""

from pathlib import Path

from stream_outlier.config.model import Config, MetricsOptions, StateOptions
from stream_outlier.config.schema import reference
from stream_outlier.features.conditions import Condition
from stream_outlier.features.labels import LabelOptions
from stream_outlier.features.options import AggregateOptions, FeatureOptions
from stream_outlier.formats.fields import TimeOptions
from stream_outlier.incidents.options import IncidentOptions

PAGE = Path(__file__).with_name("options.md")
HEAD = """# Options

Every key of a config. [config.md](config.md) has the rules for writing one.
`python docs/write_options.py` makes this page from the models.

"""
SECTIONS = {
    "Top level": Config,
    "An entry of `features`": FeatureOptions,
    "`time`": TimeOptions,
    "A condition of `where`": Condition,
    "`aggregate`": AggregateOptions,
    "`label`": LabelOptions,
    "`incidents`": IncidentOptions,
    "`metrics`": MetricsOptions,
    "`state`": StateOptions,
}


def page():
    return HEAD + reference(SECTIONS)


if __name__ == "__main__":
    PAGE.write_text(page())
