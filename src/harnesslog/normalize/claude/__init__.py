"""Claude Code's stream and transcripts. `live` follows a connection, and `history` reads a session's files."""

MAIN = "main"  # the source of the session's own transcript. An agent's is its id.
META = ".meta"  # follows an agent's id in the source of its `.meta.json`
