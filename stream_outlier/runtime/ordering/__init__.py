"""Puts input in order of event time: a backlog of several files, and finite input in any order."""
