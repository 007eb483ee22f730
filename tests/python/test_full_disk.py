"""Wherever in a write the disk fills, the write is whole or absent, and the next works once there is room."""

import os
import shlex
import shutil
import subprocess
from pathlib import Path

import psycopg
import pytest
from fault_sweep import NO_CACHES
from server_probes import column, rows
from tarn_server import Server, tarn_binary

PAGE = 4096
OLD, NEW = [0, 0, 0], [0, 1, 0]
TABLES = {
    "iceberg": "WITH ('write.update.mode' = 'merge-on-read')",
    "hudi": "USING hudi TBLPROPERTIES (type = 'mor', primaryKey = 'id', 'tarn.lease-ms' = '300')",
}


@pytest.fixture
def server(tmp_path):
    """Its data folder is a small file system, which only it sees."""
    data, script = tmp_path / "data", tmp_path / "tarn"
    data.mkdir()
    mount = f"mount -t tmpfs -o size=16m tmpfs {shlex.quote(str(data))}"
    private = ["unshare", "--map-root-user", "--mount", "sh", "-c", f'{mount} && exec "$@"', "sh"]
    if not shutil.which("unshare") or subprocess.run([*private, "true"], capture_output=True).returncode:
        pytest.skip("a small file system needs Linux's user namespaces")
    script.write_text(f'#!/bin/sh\nexec {shlex.join([*private, str(tarn_binary())])} "$@"\n')
    script.chmod(0o755)
    (tmp_path / "tarn.toml").write_text(NO_CACHES)
    with Server(data, ["--config", str(tmp_path / "tarn.toml")], {"TARN_STATE": None}, script) as running:
        yield running
    assert "panicked" not in running.log_path.read_text()


@pytest.mark.parametrize("kind", TABLES)
def test_a_write_is_whole_or_absent_however_little_room_there_is(server, db, kind):
    filler = Path(f"/proc/{server.process.pid}/root{server.data_dir}/filler")
    for room in range(32):
        table = f"t{room}"
        db.execute(f"CREATE TABLE {table} {TABLES[kind]} AS SELECT id, 0 AS v FROM range(2)")
        # A new Hudi table has one more lease record, whose page the next write would get.
        db.execute(f"INSERT INTO {table} VALUES (2, 0)")
        disk = os.statvfs(filler.parent)
        filler.write_bytes(bytes(disk.f_bavail * disk.f_bsize - room * PAGE))
        try:
            db.execute(f"UPDATE {table} SET v = 1 WHERE id = 1")
            allowed = [NEW]
        except psycopg.Error as error:
            assert "No space left" in str(error) or "disk is full" in str(error)
            allowed = [OLD, NEW] if error.sqlstate == "40003" else [OLD]
        select = f"SELECT v FROM {table} ORDER BY id"
        assert column(db, select) in allowed
        filler.unlink()
        db.execute(f"INSERT INTO {table} VALUES (3, 3)")
        assert column(db, select) in [[*values, 3] for values in allowed]
        assert kind == "hudi" or rows(db, f"CALL system.verify_table('{table}')") == []
        if allowed == [NEW]:
            break
    assert room > 1 and allowed == [NEW]
