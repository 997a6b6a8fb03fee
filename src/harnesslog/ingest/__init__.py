"""Turns saved files into runs.

`plan` finds the files and groups them into sessions, `reading` drives each through its normalizer, and `loading`
stores the runs, with `matching` and `merging` for those that the store has been told of before. `pool` shares sessions
out among processes, and `api` ties these together.
"""
