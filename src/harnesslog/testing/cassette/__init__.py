"""Records conversations with a harness, and plays them back through the real SDK.

A cassette holds a `Tape` for each connection. A `CassetteConnection` sits under the SDK, where the harness's process
would be, and records or plays one tape. The taps and the normalizers above it run as they always do.

In this package, "the program" is the code under test, and a "live" value is one that it sends now. A "place" is a
folder, a port or the host's name, which a recording replaces by a «name». A `Dialect` describes one harness's messages.
"""
