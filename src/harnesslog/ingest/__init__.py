"""Turns saved files into runs.

`plan` finds the files and groups them into sessions, `json_rows` finds their rows, and `reading` drives each session
through its normalizer. `loading` stores the runs, with `matching` and `merging` for those that the store has in another
version, and `pruned` for those that it had. `pool` shares sessions out among processes, and `api` ties these together.
"""
