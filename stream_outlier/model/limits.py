"""Limits past which input is refused. docs/config.md states them for users."""

MAX_LINE_BYTES = 1 << 20
MAX_NESTING = 64
MAX_KEY_CHARACTERS = 1_024
MAX_FEATURES = 1_000
MAX_WINDOW = 1_000_000
MAX_NEIGHBOURS = 5_000
MAX_CONFIG_BYTES = 1 << 20
