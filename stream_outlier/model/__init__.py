"""The data that stages share: results, records, stored state and limits."""
