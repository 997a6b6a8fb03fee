"""Records a harness's own command line. `process` runs it, and `stream` or `afterwards` makes the record."""
