"""All the code that touches an SDK, a process or a harness's files. It passes frames on, and interprets none."""
