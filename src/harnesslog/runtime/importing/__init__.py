"""Turns saved files into runs.

`plan` finds the files and groups them into sessions, `reading` drives each through its normalizer, and `merging` and
`loading` decide what a store keeps of a run that it has been told of before. `pool` shares sessions out among
processes, and `api` ties these together.
"""
