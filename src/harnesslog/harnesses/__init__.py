"""All that touches an SDK, a process or a native file. It hands on frames and interprets none."""
