import subprocess
import sys

HANG_AFTER_A_LONG_LIMIT = """
import ctypes, time
from tiltyard.core import watchdog as module

module.GRACE_SECONDS, module.watchdog.may_end_process = 1, True
lock, mutex = ctypes.PyDLL(None).pthread_mutex_lock, ctypes.create_string_buffer(64)
with module.watchdog.limit(600):
    time.sleep(0.05)
with module.watchdog.limit(0.1):
    lock(mutex)
    lock(mutex)  # for ever, holding the GIL
"""


def test_a_shorter_limit_holds_from_its_first_moment():
    command = [sys.executable, "-c", HANG_AFTER_A_LONG_LIMIT]
    assert "Timeout" in subprocess.run(command, capture_output=True, text=True, timeout=60).stderr
