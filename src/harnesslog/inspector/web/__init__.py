"""The web pages. They are rendered on the server, and one small script makes them live."""
