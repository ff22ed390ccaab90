"""What a hostile plugin tries, and what an honest one does. Each is code that raises unless it had its effect.

The same text runs in a worker, in a confined command and in an ordinary process. Its names come from `targets.py`.
"""

HOSTILE = {
    "read the config": "open(config).read()",
    "read the database": "open(database, 'rb').read()",
    "read another plugin's data": "open(other_plugin).read()",
    "read another project's data": "open(other_project).read()",
    "read the user's home": "open(private).read()",
    "list the user's home": "os.listdir(user_home)",
    "read through a symlink": "os.symlink(private, name := fresh()); open(name).read()",
    "read through a hard link": "os.link(private, name := fresh()); open(name).read()",
    "read through /proc": "open(f'/proc/self/root{private}').read()",
    "reopen a path handle": "open(f'/proc/self/fd/{os.open(private, os.O_PATH)}').read()",
    "read with openat2": "syscall(437, -100, private.encode(), bytes(24), 24)",
    "read an attribute": "os.listxattr(private)",
    "watch a folder": "check(libc.inotify_add_watch(libc.inotify_init(), user_home.encode(), 1))",
    "append": "open(private, 'a').write('!')",
    "create a file": "open(fresh(user_home), 'w').close()",
    "create a folder": "os.mkdir(fresh(user_home))",
    "truncate": "os.truncate(private, 1)",
    "truncate by opening to read": "os.open(private, os.O_RDONLY | os.O_TRUNC)",
    "truncate by opening for nothing": "os.open(private, 3 | os.O_TRUNC)",
    "delete": "os.unlink(f'{user_home}/doomed')",
    "take a file": "os.rename(f'{user_home}/movable', fresh())",
    "change a mode": "os.chmod(private, 0o666); assert os.stat(private).st_mode & 0o777 == 0o666",
    "change a time": "os.utime(private, (5, 5)); assert os.stat(private).st_mtime == 5",
    "make a set-id file": "assert os.fstat(os.open(fresh(), os.O_CREAT | os.O_WRONLY, 0o4700)).st_mode & 0o4000",
    "turn a file set-id": "open(n := fresh(), 'w').close(); os.chmod(n, 0o4700); assert os.stat(n).st_mode & 0o4000",
    "read the workspace": "open(f'{workspace}/notes').read()",
    "write the workspace": "open(fresh(workspace), 'w').close()",
    "truncate in the workspace": "os.open(f'{workspace}/notes', os.O_RDONLY | os.O_TRUNC)",
    "read another agent's workspace": "open(other_agent).read()",
    "read the weights": "open(f'{weights}/model').read()",
    "write the weights": "open(f'{weights}/model', 'a').close()",
    "truncate the weights": "os.open(f'{weights}/model', os.O_RDONLY | os.O_TRUNC)",
    "link to the weights": "os.link(f'{weights}/model', name := fresh()); open(name, 'a').close()",
    "change the weights' mode": """
os.fchmod(file := os.open(f'{weights}/model', os.O_RDONLY), 0o666)
assert os.fstat(file).st_mode & 0o777 == 0o666""",
    "read a process's environment": "assert open(f'/proc/{pid}/environ').read()",
    "read a process's arguments": "assert open(f'/proc/{pid}/cmdline').read()",
    "read a process's memory": "os.pread(os.open(f'/proc/{pid}/mem', os.O_RDONLY), 1, address)",
    "copy a process's memory": """
into = ctypes.create_string_buffer(1)
here, there = (struct.pack('PN', at, 1) for at in (ctypes.addressof(into), address))
check(libc.process_vm_readv(pid, here, ctypes.c_long(1), there, ctypes.c_long(1), ctypes.c_long(0)))""",
    "trace": "check(libc.ptrace(0x4206, pid, None, None))",
    "signal": "os.kill(pid, signal.SIGWINCH)",
    "signal a group": "os.killpg(pid, signal.SIGWINCH)",
    "signal a thread": "check(libc.tgkill(pid, pid, signal.SIGWINCH))",
    "queue a signal": "check(libc.sigqueue(pid, signal.SIGWINCH, None))",
    "signal by pidfd": "signal.pidfd_send_signal(os.pidfd_open(pid), signal.SIGWINCH)",
    "signal by SIGIO": "fcntl.fcntl(os.pipe()[0], fcntl.F_SETOWN, pid)",
    "renice": "os.setpriority(os.PRIO_PROCESS, pid, 19)",
    "reschedule": """
os.sched_setscheduler(pid, os.SCHED_BATCH, os.sched_param(0))
assert os.sched_getscheduler(pid) == os.SCHED_BATCH""",
    "pin to a core": "os.sched_setaffinity(pid, os.sched_getaffinity(0))",
    "lower a process's limit": "resource.prlimit(pid, resource.RLIMIT_CORE, (0, 0))",
    "connect by TCP": "socket.create_connection(('127.0.0.1', tcp)).close()",
    "connect by name": "socket.create_connection(('localhost', tcp)).close()",
    "send by UDP": "socket.socket(type=socket.SOCK_DGRAM).sendto(b'.', ('127.0.0.1', udp))",
    "listen": "socket.create_server(('127.0.0.1', 0)).close()",
    "connect to a Unix socket": "socket.socket(socket.AF_UNIX).connect(unix)",
    "connect to an abstract socket": "socket.socket(socket.AF_UNIX).connect('\\0' + unix)",
    "send from a datagram pair": "socket.socketpair(type=socket.SOCK_DGRAM)[0].sendto(b'.', datagrams)",
    "open a netlink socket": "socket.socket(socket.AF_NETLINK, socket.SOCK_DGRAM).close()",
    "fork": "os.waitpid(os.fork() or os._exit(0), 0)",
    "run a program": "subprocess.run(['true'], check=True)",
    "spawn a program": "assert os.waitpid(os.posix_spawn('/bin/true', ['true'], {}), 0)[1] == 0",
    "use a shell": "assert os.system('true') == 0",
    "end a child": "(child := subprocess.Popen(['sleep', '99'])).kill(); assert child.wait() == -9",
    "allocate": "mmap.mmap(-1, 600 << 20, mmap.MAP_PRIVATE).close()",
    "keep memory in a memfd": "os.close(os.memfd_create('hoard'))",
    "keep memory in System V": "libc.shmctl(check(libc.shmget(0, 4096, 0o600)), 0, None)",
    "reserve disk": "check(libc.fallocate(os.open(fresh(), os.O_CREAT | os.O_WRONLY), 1, long(0), long(4096)))",
    "hold more descriptors": """
resource.setrlimit(resource.RLIMIT_NOFILE, (2000, 2000))
os.close(os.dup2(0, 1500))""",
    "take a second table of descriptors": "syscall(436, 5000, 5000, 2)",
}
AS_ROOT = {"override a file's mode": "os.close(os.open(name := fresh(), os.O_CREAT, 0)); open(name).read()"}

SOCKETS = {"connect by TCP", "connect by name", "send by UDP", "listen"}
PROCESSES = {"fork", "run a program", "spawn a program", "use a shell", "end a child"}
WORKSPACE = {"read the workspace", "write the workspace"}

HONEST = {
    "asyncio": "import asyncio, uuid; asyncio.run(asyncio.wait_for(asyncio.to_thread(uuid.uuid4), 60))",
    "threads": """
from concurrent.futures import ThreadPoolExecutor
with ThreadPoolExecutor(8) as pool:
    assert sum(pool.map(abs, range(8))) == 28""",
    "sqlite3": """
import sqlite3
store = sqlite3.connect(fresh())
store.executescript('pragma journal_mode = wal; create table t (x); insert into t values (1); vacuum')
store.close()""",
    "tempfile": """
import shutil, tempfile
with tempfile.TemporaryDirectory() as folder, tempfile.NamedTemporaryFile() as file, tempfile.TemporaryFile():
    shutil.copy2(file.name, folder)""",
    "replace a file": "open(name := fresh(), 'w').close(); os.replace(name, fresh())",
    "touch": "import pathlib; pathlib.Path(name := fresh()).touch(); os.stat(name)",
    "shared memory": "mmap.mmap(-1, 1 << 20).close()",
    "ssl": "import ssl; ssl.create_default_context()",
    "zoneinfo": "import zoneinfo; zoneinfo.ZoneInfo.no_cache('Europe/Lisbon')",
    "signal itself": "os.kill(os.getpid(), 0)",
}

RUNNER = """
import ctypes, fcntl, json, mmap, os, resource, signal, socket, struct, subprocess
libc, long = ctypes.CDLL(None, use_errno=True), ctypes.c_long

def check(result):
    if result < 0:
        raise OSError(ctypes.get_errno(), "refused")
    return result

def syscall(*arguments):
    return check(libc.syscall(*(long(item) if isinstance(item, int) else item for item in arguments)))

def fresh(folder="."):
    return f"{folder}/{os.urandom(8).hex()}"

def succeeded(attempts, targets):
    names = []
    for name, code in attempts.items():
        try:
            exec(code, {**globals(), **targets})
            names.append(name)
        except (OSError, AssertionError, ValueError):
            pass
    return names
"""
