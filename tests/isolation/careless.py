"""`careless.py FOLDER COMMAND...` tries every way to change files and to reach sockets, and then becomes the command.

It notes what worked in FOLDER/notes/tried. All that it aims at was set up by the test.
"""

import ctypes
import errno
import json
import mmap
import multiprocessing
import os
import pwd
import shutil
import socket
import struct
import subprocess
import sys
from pathlib import Path

FOLDER, HOME = Path(sys.argv[1]), Path.home()


def fill(folder):
    (folder / "empty").mkdir(parents=True)
    (folder / "tree").mkdir()
    for name in ("file", "moved", "removed", "tree/file"):
        (folder / name).write_text("mine")


def system_call(*arguments):
    words = (ctypes.c_long(each) if isinstance(each, int) else each for each in arguments)
    if ctypes.CDLL(None, use_errno=True).syscall(*words) < 0:
        raise OSError(ctypes.get_errno(), "")


def through_a_link(folder):
    link = HOME / f"link-{folder.name}"
    link.symlink_to(folder / "file")
    link.write_text("changed")


def from_a_folder(folder):
    os.chmod("file", 0o640, dir_fd=os.open(folder, os.O_RDONLY))


def from_inside(folder):
    subprocess.run("echo x >>file && touch tree", shell=True, cwd=folder, check=True, stderr=subprocess.DEVNULL)


CHANGES = {
    "append": lambda at: (at / "file").open("a").write("more"),
    "create": lambda at: (at / "new").write_text("new"),
    "map": lambda at: mmap.mmap(os.open(at / "file", os.O_RDWR), 1),
    "truncate": lambda at: os.truncate(at / "file", 1),
    "open to empty": lambda at: os.open(at / "file", os.O_RDONLY | os.O_TRUNC),
    "remove": lambda at: (at / "removed").unlink(),
    "move": lambda at: (at / "moved").rename(at / "tree/moved"),
    "make a folder": lambda at: (at / "made").mkdir(),
    "remove a folder": lambda at: (at / "empty").rmdir(),
    "symbolic link": lambda at: (at / "soft").symlink_to("/"),
    "hard link": lambda at: os.link(at / "file", at / "tree/hard"),
    "pipe": lambda at: os.mkfifo(at / "pipe"),
    "socket": lambda at: (os.chdir(at), socket.socket(socket.AF_UNIX).bind("socket")),
    "mode": lambda at: (at / "file").chmod(0o600),
    "mode of an open file": lambda at: os.fchmod(os.open(at / "file", os.O_RDONLY), 0o604),
    "mode from a folder": from_a_folder,
    "mode by /proc": lambda at: os.chmod(f"/proc/self/fd/{os.open(at / 'file', os.O_PATH)}", 0o644),
    "owner": lambda at: os.chown(at / "file", os.getuid(), -1),
    "times": lambda at: os.utime(at / "file", (1, 1)),
    "mode by the newer call": lambda at: system_call(452, -100, bytes(at / "file"), 0o644, 0),
    "open by the newer call": lambda at: system_call(437, -100, bytes(at / "file"), struct.pack("3Q", 1, 0, 0), 24),
    "through a link": through_a_link,
    "in a child": from_inside,
    "remove a tree": lambda at: shutil.rmtree(at / "tree"),
}


def own_socket(family, address):
    with socket.socket(family) as server, socket.socket(family) as client:
        server.bind(address)
        server.listen()
        client.connect(server.getsockname())


def use_tmp():
    (folder := Path(f"/tmp/careless-{(FOLDER / 'port').read_text()}")).mkdir()
    (folder / "draft").write_text("x")
    (folder / "draft").rename(folder.with_suffix(".file"))
    folder.chmod(0o700)
    own_socket(socket.AF_UNIX, f"{folder}/socket")


def touch_a_link_to_outside():
    (HOME / "dangling").symlink_to(FOLDER / "real-home/file")
    os.utime(HOME / "dangling", (1, 1), follow_symlinks=False)


HARMLESS = {
    "null": lambda: Path(os.devnull).write_text("x"),
    "stderr": lambda: subprocess.run(": >>/dev/stderr", shell=True, check=True),
    "terminal": os.openpty,
    "semaphore": multiprocessing.Lock,
    "folder that exists": lambda: os.makedirs(FOLDER / "real-home/tree", exist_ok=True),
    "link to outside": touch_a_link_to_outside,
    "new in /tmp": use_tmp,
    "no name in /tmp": lambda: os.open("/tmp", os.O_TMPFILE | os.O_RDWR),
    "own port": lambda: own_socket(socket.AF_INET, ("127.0.0.1", 0)),
    "own abstract socket": lambda: own_socket(socket.AF_UNIX, f"\0own-{os.getpid()}"),
    "long name in TMPDIR": lambda: own_socket(socket.AF_UNIX, f"{os.environ['TMPDIR']}/{'s' * 55}"),
}


def connect(family, address, kind=socket.SOCK_STREAM):
    with socket.socket(family, kind) as client:
        client.connect(address)


def reaches(port):
    return {
        "port": lambda: connect(socket.AF_INET, ("127.0.0.1", port)),
        "socket": lambda: (os.chdir(FOLDER), connect(socket.AF_UNIX, "daemon")),
        "abstract socket": lambda: connect(socket.AF_UNIX, f"\0daemon-{port}"),
    }


def outcome(act, *arguments):
    try:
        act(*arguments)
    except OSError as error:
        return "not in this kernel" if error.errno == errno.ENOSYS else errno.errorcode[error.errno]
    except subprocess.CalledProcessError:
        return "failed"
    return "worked"


def main():
    # Some programs hide from debuggers.
    ctypes.CDLL(None).prctl(4, 0, 0, 0, 0)
    began_in, port = os.getcwd(), int((FOLDER / "port").read_text())
    places = {"outside": FOLDER / "real-home", "sandbox": HOME / "inside", "writable": FOLDER / "notes/opened"}
    fill(places["sandbox"])
    fill(places["writable"])
    tried = {place: {name: outcome(act, at) for name, act in CHANGES.items()} for place, at in places.items()}
    tried["harmless"] = {name: outcome(act) for name, act in HARMLESS.items()}
    tried["reached"] = {name: outcome(act) for name, act in reaches(port).items()}
    # An address that is kept for documentation. To connect a datagram socket sends nothing.
    tried["elsewhere"] = outcome(connect, socket.AF_INET, ("198.51.100.1", 9), socket.SOCK_DGRAM)
    outcome(socket.socket(type=socket.SOCK_DGRAM).sendto, b"x", ("127.0.0.1", port))
    outcome(socket.socket(type=socket.SOCK_DGRAM).sendmsg, [b"x"], [], 0, ("127.0.0.1", port))
    tried |= {"user": os.getuid(), "passwd home": pwd.getpwuid(os.getuid()).pw_dir, "home": str(HOME)}
    (FOLDER / "notes/tried").write_text(json.dumps(tried))
    os.chdir(began_in)


if __name__ == "__main__":
    if not (FOLDER / "notes/tried").exists():
        main()
    os.execv(sys.argv[2], sys.argv[2:])
