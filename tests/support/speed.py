"""Settings that remove costs which every test would pay and no test is about."""

import gc
import os
import shutil
import ssl
import tempfile
from pathlib import Path

DISK = tempfile.gettempdir()
"""The usual folder for temporary files, for tests of how a store's files behave on a real disk."""
MEMORY = Path("/dev/shm")
_ROOM_BYTES = 3 << 30


def keep_temporary_files_in_memory():
    """A store syncs at each commit, and on a disk that is most of the time that a small test takes."""
    if "TMPDIR" in os.environ or not os.access(MEMORY, os.W_OK):
        return
    if shutil.disk_usage(MEMORY).free >= _ROOM_BYTES and not os.statvfs(MEMORY).f_flag & os.ST_NOEXEC:
        tempfile.tempdir = str(MEMORY)


def load_certificates_on_demand():
    """Each HTTP client would parse the system's whole bundle. Its folder has the same ones, a file each."""
    paths = ssl.get_default_verify_paths()
    if not (paths.cafile and paths.capath):
        return
    folder = Path(paths.capath).resolve()
    if Path(paths.cafile).resolve() == folder / "ca-certificates.crt" and any(folder.glob("*.0")):
        os.environ.pop("SSL_CERT_FILE", None)
        os.environ["SSL_CERT_DIR"] = str(folder)


def collect_garbage_less_often():
    """In this process, and in those that it starts."""
    gc.set_threshold(100_000)
    folders = [str(Path(__file__).with_name("startup")), os.environ.get("PYTHONPATH")]
    os.environ["PYTHONPATH"] = os.pathsep.join(filter(None, folders))
