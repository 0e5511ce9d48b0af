import os
import signal
import subprocess
import sys
import time

HANG_AFTER_A_LONG_LIMIT = """
import ctypes, time
from tiltyard.envs import watchdog as module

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


HEALTHY = """
import ctypes, os, signal
from tiltyard.envs import watchdog as module

module.GRACE_SECONDS, module.watchdog.may_end_process = 0.1, True
with module.watchdog.limit(0.6):
    os.kill(os.getpid(), signal.SIGSTOP)
ctypes.PyDLL(None).usleep(1_500_000)  # holding the GIL, but not in an environment
"""


def test_neither_a_pause_nor_other_compiled_work_is_a_hang():
    with subprocess.Popen([sys.executable, "-c", HEALTHY]) as worker:
        os.waitpid(worker.pid, os.WUNTRACED)
        time.sleep(1.5)
        worker.send_signal(signal.SIGCONT)
    assert worker.returncode == 0
