"""What the machine's own programs must be able to read."""

_SYSTEM = """
    /usr /bin /sbin /lib /lib32 /lib64 /libx32
    /proc/cpuinfo /proc/meminfo /proc/stat /proc/loadavg /proc/uptime /proc/version /proc/filesystems
    /sys/devices/system/cpu /sys/kernel/mm/transparent_hugepage
"""
# Not all of /etc, where services keep their passwords and keys.
_ETC = """
    alternatives ld.so.cache ld.so.conf ld.so.conf.d passwd group nsswitch.conf localtime timezone locale.alias
    os-release debian_version lsb-release hostname hosts host.conf resolv.conf gai.conf services protocols
    ssl/certs ssl/openssl.cnf ssl/cert.pem ca-certificates pki/ca-trust pki/tls/certs pki/tls/openssl.cnf
    crypto-policies gitconfig gitattributes mime.types magic terminfo fonts perl
    python3 python3.9 python3.10 python3.11 python3.12 python3.13 python3.14
"""
FOR_PROGRAMS = (*_SYSTEM.split(), *(f"/etc/{name}" for name in _ETC.split()))
FOR_SOCKETS = tuple(
    f"/etc/{name}"
    for name in ("hosts", "host.conf", "resolv.conf", "nsswitch.conf", "gai.conf", "services", "protocols")
)
