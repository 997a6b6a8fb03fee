"""The time that frames are stamped with.

It is compared with the harness's own, which is another process. So it has to go on when a test freezes `time.time`.
"""

import sys
import time


def wall_time() -> float:
    if sys.platform == "win32":
        return time.time()
    return time.clock_gettime(time.CLOCK_REALTIME)
