"""Records conversations with a harness, and plays them back through the real SDK.

A cassette holds a `Tape` for each connection. A `CassetteConnection` sits under the SDK, where the process would be,
and records or plays one tape. The taps and the normalizers above it run as they always do.
"""
