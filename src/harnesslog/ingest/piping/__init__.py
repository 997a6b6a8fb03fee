"""Records a harness's own command line. `process` runs it, and `stream` or `after_exit` makes the record."""
