"""PgBouncer, in transaction mode."""

import shutil
import subprocess
from collections.abc import Iterator
from contextlib import contextmanager

from kit.cluster import Cluster
from kit.host import free_ports
from kit.polling import poll


@contextmanager
def pooler(cluster: Cluster, database: str) -> Iterator[str]:
    """Gives its DSN. Its only socket is in the server's private directory."""
    port = free_ports()
    settings = cluster.directory / f"pgbouncer-{port}.ini"
    settings.write_text(
        f"[databases]\n{database} = host={cluster.host} port={cluster.port} user=postgres\n"
        "[pgbouncer]\npool_mode = transaction\nauth_type = any\nserver_round_robin = 1\n"
        f"unix_socket_dir = {cluster.directory}\nlisten_port = {port}\n"
    )
    program = shutil.which("pgbouncer") or "/usr/sbin/pgbouncer"
    with subprocess.Popen(cluster.as_owner(program, "-q", settings)) as process:
        try:
            poll((cluster.directory / f".s.PGSQL.{port}").exists)
            yield f"host={cluster.directory} port={port} user=postgres dbname={database}"
        finally:
            process.kill()
